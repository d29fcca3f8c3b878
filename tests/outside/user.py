"""Someone with a shell and a home folder, outside the checkout."""

import os
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def bare_environment(home):
    """Only the build tools, and what lets the compiler cache serve a copy of the checkout."""
    tools = filter(None, map(shutil.which, ["cmake", "ninja", "ccache"]))
    folders = [*map(os.path.dirname, tools), "/usr/bin", "/bin"]
    environment = {"HOME": str(home), "PATH": ":".join(dict.fromkeys(folders))}
    if shutil.which("ccache"):
        environment |= {"CMAKE_CXX_COMPILER_LAUNCHER": "ccache", "CCACHE_NOHASHDIR": "1"}
        # The locale is part of the cache's keys.
        environment |= {name: os.environ[name] for name in {"LANG", "LC_ALL"} & set(os.environ)}
        for name, key in [("CCACHE_DIR", "cache_dir"), ("CCACHE_MAXSIZE", "max_size")]:
            environment[name] = subprocess.check_output(["ccache", "-k", key], text=True).strip()
    return environment


class User:
    def __init__(self, home, environment):
        self.home = home
        self.environment = {**environment, "CMAKE_GENERATOR": "Ninja"}
        self.environment.pop("MLX_LIKE_BACKEND", None)

    def attempt(self, *command, cwd=None, **variables):
        """The finished process, whose `stdout` has its errors too."""
        return subprocess.run(
            list(map(str, command)),
            cwd=cwd or self.home,
            env=self.environment | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )

    def run(self, *command, **options):
        """What a command prints. It must succeed."""
        process = self.attempt(*command, **options)
        assert process.returncode == 0, process.stdout
        return process.stdout

    def copy_checkout(self, name):
        """A copy of the project's files, as a fresh clone would have them."""
        listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for file in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
            if (ROOT / file).is_file():
                (self.home / name / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(ROOT / file, self.home / name / file)
        return self.home / name

    def build(self, folder, prefix, *options):
        """Builds a copy of one of the checkout's projects, and gives the build folder."""
        source = shutil.copytree(ROOT / folder, self.home / "projects" / folder)
        self.run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", *options, cwd=source)
        self.run("cmake", "--build", "build", cwd=source)
        return source / "build"
