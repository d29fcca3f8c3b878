"""Runs Doxygen on the public headers, and writes the page that leads to them."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from .markup import for_doxygen
from .pages import ROOT

INTRODUCTION = """\
# C++ reference

`<mlx_like/mlx_like.h>` includes the arrays, ops, transforms and streams, in the namespace
`mlx_like`. [The manual](../docs/embedding.md) says how to link them, and what the other headers are
for. Below is every installed header, with what it declares. There are also lists of
<a href="api/annotated.html">classes</a> and <a href="api/namespaces.html">namespaces</a>.
"""
MAIN_PAGE = """\
/// @mainpage
/// Start at <a href="../index.html">the list of headers</a>, or go back to
/// <a href="../../index.html">the manual</a>.
"""
# Debian's doxygen-awesome-css. Without it, the pages have Doxygen's own look.
THEME = Path("/usr/share/doxygen-awesome-css/doxygen-awesome.css")


def _headers_by_title() -> dict[str, list[str]]:
    listing = (ROOT / "cmake/public_headers.txt").read_text("utf-8")
    sections = re.findall(r"(?m)^# (.*)\n((?:[^#\n].*\n)+)", listing)
    return {title: paths.split() for title, paths in sections}


def _run_doxygen(headers: Path, tags: Path, html: Path) -> None:
    here = Path(__file__).parent
    paths = {
        "INPUT": headers,
        "INCLUDE_PATH": headers,
        "STRIP_FROM_PATH": headers,
        "STRIP_FROM_INC_PATH": headers,
        "LAYOUT_FILE": here / "DoxygenLayout.xml",
        "GENERATE_TAGFILE": tags,
        "HTML_OUTPUT": html,
    }
    if THEME.exists():
        paths["HTML_EXTRA_STYLESHEET"] = THEME
    settings = (here / "Doxyfile").read_text("utf-8")
    settings += "".join(f'{key} = "{path}"\n' for key, path in paths.items())
    html.mkdir(parents=True)
    subprocess.run(["doxygen", "-"], input=settings, encoding="utf-8", check=True)


def _tables(tags: Path) -> Iterator[str]:
    found = ElementTree.parse(tags).findall("compound[@kind='group']")
    groups = {group.findtext("title"): group for group in found}
    for title, headers in _headers_by_title().items():
        heading, _, remark = title.partition(". ")
        yield f"\n## {heading}\n\n{remark and remark + '.'}\n\n| header | declares |\n| --- | --- |"
        for header in filter(groups.__contains__, headers):
            group = groups[header]
            nodes = group.findall("class") + group.findall("member/name")
            names = dict.fromkeys((node.text or "").rpartition("::")[2] for node in nodes)
            listed = ", ".join(f"`{name}`" for name in names if name.isidentifier())
            link = f'<a href="api/{group.findtext("filename")}">{header}</a>'
            yield f"| {link} | {listed} |"


def write(page: Path, html: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        copies, tags = Path(scratch, "include"), Path(scratch, "tags.xml")
        for header in (header for group in _headers_by_title().values() for header in group):
            source, copy = (ROOT / header).read_text("utf-8"), copies / header
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(for_doxygen(header, source) if copy.suffix == ".h" else source, "utf-8")
        (copies / "main_page.h").write_text(MAIN_PAGE, "utf-8")
        _run_doxygen(copies, tags, html)
        page.parent.mkdir()
        page.write_text("\n".join([INTRODUCTION, *_tables(tags), ""]), "utf-8")
