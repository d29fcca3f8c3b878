"""Builds the site from the importable package, and fails on any warning or broken link."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import cpp_reference, pages, python_reference


def build_site(site: Path) -> None:
    shutil.rmtree(site, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "pages")
        pages.write(source)
        python_reference.write(source / "python")
        cpp_reference.write(source / "cpp/index.md", site / "cpp/api")
        sphinx = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning", "--jobs=auto"]
        folders = ["--conf-dir", Path(__file__).parent, "--doctree-dir", Path(scratch, "trees")]
        subprocess.run([*sphinx, *map(str, folders), source, site], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder in which to make `site`")
    site = parser.parse_args().build.resolve() / "site"
    try:
        build_site(site)
    except subprocess.CalledProcessError:
        sys.exit("The site has the faults above.")
    print(f"Open {site / 'index.html'}")


if __name__ == "__main__":
    main()
