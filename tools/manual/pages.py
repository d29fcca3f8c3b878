"""Copies the README and docs/, which are written for a repository's browser, for Sphinx."""

import os
import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]
LANGUAGES = {".py": "python", ".cpp": "cpp", ".h": "cpp", ".cu": "cuda", ".cuh": "cuda"}
_LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def _listing(path: Path) -> str:
    """A page that shows a source file, or those in a folder."""
    text = f"---\norphan: true\nnosearch: true\n---\n# {path.relative_to(ROOT)}\n"
    files = sorted(file for file in path.iterdir() if file.is_file()) if path.is_dir() else [path]
    for file in files:
        language = "cmake" if file.name == "CMakeLists.txt" else LANGUAGES.get(file.suffix, "text")
        title = "" if file == path else f"\n## {file.name}\n"
        text += f"{title}\n````{language}\n{file.read_text('utf-8')}````\n"
    return text


def _staged(path: Path) -> Path:
    """Where the site has what a link names."""
    relative = path.relative_to(ROOT)
    if relative == Path("README.md"):
        return Path("index.md")
    return relative if relative.parts[0] == "docs" else Path("source", f"{relative}.md")


def _copy_page(page: Path, folder: Path) -> None:
    def redirect(link: re.Match[str]) -> str:
        target = (page.parent / link[0]).resolve()
        if not target.exists():
            return link[0]  # Sphinx reports it.
        if _staged(target).parts[0] == "source":
            _write(folder / _staged(target), _listing(target))
        return os.path.relpath(_staged(target), _staged(page).parent)

    _write(folder / _staged(page), _LINK.sub(redirect, page.read_text("utf-8")))


def _contents(caption: str, pages: list[str]) -> str:
    return f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n" + "\n".join(pages) + "\n```\n"


def write(folder: Path) -> None:
    shutil.copytree(ROOT / "docs", folder / "docs")
    readme = ROOT / "README.md"
    for page in (readme, *(ROOT / "docs").glob("*.md")):
        _copy_page(page, folder)
    # The README's table gives the order. Sphinx reports a page that is not in it.
    listed = re.findall(r"(?m)^\| \[[^]]+\]\((docs/[^)#]+)\.md\)", readme.read_text("utf-8"))
    with (folder / "index.md").open("a", encoding="utf-8") as index:
        index.write(_contents("Manual", listed))
        index.write(_contents("Reference", ["python/index", "cpp/index"]))
