"""Builds the sdist from the files that git knows, and from it a manylinux wheel for each Python.

There is no abi3 wheel: the bindings are fast because they use CPython's own structures.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LARGEST_WHEEL = 30_000_000
# Each stops the build at its start, rather than leave a part out.
COMPLETE = "-DCMAKE_REQUIRE_FIND_PACKAGE_CUDAToolkit=ON -DMLX_LIKE_REQUIRE_CUDNN=ON"


def run(module: str, *arguments: str | Path) -> None:
    """Its output is shown only if it fails."""
    command = [sys.executable, "-m", module, *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    if done.returncode != 0:
        sys.exit(f"{done.stdout.decode(errors='replace')}\n{module} failed, for the reason above.")


def only_file_in(folder: Path) -> Path:
    (file,) = folder.iterdir()
    return file


def build_sdist(scratch: Path) -> Path:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in map(os.fsdecode, subprocess.check_output(listing, cwd=ROOT).split(b"\0")):
        if (ROOT / name).is_file():
            (scratch / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, scratch / "source" / name)
    run("build", "--sdist", "--outdir", scratch / "sdist", scratch / "source")
    return only_file_in(scratch / "sdist")


def build_wheel(sdist: Path, python: str, scratch: Path) -> Path:
    built, repaired = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
    run("pip", "--python", python, "wheel", "--no-deps", "--wheel-dir", built, sdist)
    run("auditwheel", "repair", "--wheel-dir", repaired, only_file_in(built))
    return only_file_in(repaired)


def check_wheel(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        if "mlx_like/libmlx_like_cuda.so" not in names:
            sys.exit(f"{wheel.name} lacks the CUDA plugin, whose build needs the CUDA 13 toolkit.")
        if b"cudnnBackendExecute" not in archive.read("mlx_like/libmlx_like_cuda.so"):
            sys.exit(f"The plugin in {wheel.name} was built without cuDNN.")
    if grafted := [name for name in names if name.startswith("mlx_like.libs/lib")]:
        sys.exit(f"{wheel.name} needs libraries whose licences are not in NOTICE: {grafted}")
    if (size := wheel.stat().st_size) > LARGEST_WHEEL:
        sys.exit(f"{wheel.name} has {size:,} bytes, and the limit is {LARGEST_WHEEL:,}.")


def prepare_environment(scratch: Path) -> None:
    # auditwheel runs the patchelf that is installed beside it.
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    os.environ["CMAKE_ARGS"] = f"{os.environ.get('CMAKE_ARGS', '')} {COMPLETE}"
    os.environ.pop("PYTHONPATH", None)
    if shutil.which("ccache"):
        # pip unpacks under TMPDIR, where paths then count as relative to the build.
        os.environ.update(TMPDIR=str(scratch), CCACHE_BASEDIR=str(scratch), CCACHE_NOHASHDIR="1")
        os.environ.setdefault("CMAKE_CXX_COMPILER_LAUNCHER", "ccache")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=[sys.executable], help="by default this one")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the results")
    arguments = parser.parse_args()
    pythons = [
        shutil.which(name) or parser.error(f"{name} is not a program") for name in arguments.pythons
    ]

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder).resolve()
        prepare_environment(scratch)
        sdist, wheels = build_sdist(scratch), []
        for python in pythons:
            print(f"Building the wheel for {python}, which can take some minutes.", flush=True)
            wheels.append(build_wheel(sdist, python, scratch))
            check_wheel(wheels[-1])
        run("twine", "check", "--strict", sdist, *wheels)
        arguments.out.mkdir(parents=True, exist_ok=True)
        for file in [sdist, *wheels]:
            print(f"{shutil.copy(file, arguments.out)}: {file.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
