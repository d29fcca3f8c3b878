"""Runs clang-tidy on the project's C++ files, or on those named.

A file that passed is not checked again until it, a header that it includes, its flags, the
configuration or clang-tidy changes. Passes are kept outside the checkout, so clones share them.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlx_like-tidy"


def commands(build: Path) -> dict[Path, list[str]]:
    """The compiler and its flags for each source file that the build does not make or fetch."""
    outside = [*ROOT.glob("tests/outside/*.cpp"), *ROOT.glob("examples/plugin/*.cpp")]
    found = {source: ["c++", "-std=c++20", f"-I{ROOT}"] for source in outside}
    sources = subprocess.check_output(
        ["git", "ls-files", "--cached", "--others", "--exclude-standard"], cwd=ROOT, text=True
    )
    ours = {ROOT / name for name in sources.splitlines()}
    for entry in json.loads((build / "compile_commands.json").read_bytes()):
        if (source := Path(entry["file"]).resolve()) in ours:
            # Without the precompiled header, which is GCC's, a missing include shows too.
            words = shlex.split(
                re.sub(r"-Winvalid-pch -include .*?_pch.hxx\"?", "", entry["command"])
            )
            found[source] = words[: words.index("-o")]
    return found


@functools.cache
def digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


@functools.cache
def tool_version() -> bytes:
    return subprocess.check_output(["clang-tidy", "--version"])


def fingerprint(source: Path, command: list[str]) -> str:
    rule = subprocess.run([*command, "-M", source], capture_output=True, text=True, check=False)
    included = shlex.split(rule.stdout.replace("\\\n", " "))[1:]
    configs = [config for folder in source.parents for config in folder.glob(".clang-tidy")]
    state = hashlib.sha256(tool_version() + " ".join(command).replace(str(ROOT), "").encode())
    for path in [__file__, source, *configs, *included]:
        state.update(digest(str(path)))
    return state.hexdigest()


def passes(source: Path, command: list[str]) -> bool:
    record = PASSES / fingerprint(source, command)
    if record.exists():
        return True
    # The compiler's own warnings are the build's concern, and some of its flags are GCC's alone.
    done = subprocess.run(
        ["clang-tidy", "--quiet", source, "--", *command[1:], "-w"],
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode == 0:
        record.touch()
    else:
        print(done.stdout or done.stderr, end="", flush=True)
    return done.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("files", type=Path, nargs="*")
    arguments = parser.parse_args()
    known = commands(arguments.build)
    sources = [path.resolve() for path in arguments.files] or list(known)
    if unknown := [str(source) for source in sources if source not in known]:
        parser.error(f"the build does not compile {', '.join(unknown)}")

    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, sources, map(known.__getitem__, sources))).count(False)
    print(f"clang-tidy: {failures} of {len(sources)} files have findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
