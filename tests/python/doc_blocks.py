"""The fenced code of the README and docs/. docs/development.md describes the marks on a block."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(
    r"(?:^ *<!-- (?P<mark>\w+):? ?(?P<value>.*) -->\n+)?"
    r"^(?P<indent> *)```(?P<language>.*)\n(?P<code>(?s:.*?))^ *```$",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    code: str
    mark: str | None
    value: str | None

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def needs(self):
        return [need.strip() for need in self.value.split(",")] if self.mark == "needs" else []


def blocks_of(page):
    text = page.read_text("utf-8")
    for found in FENCE.finditer(text):
        line = text.count("\n", 0, found.start("code")) + 1
        code = re.sub(f"(?m)^{found['indent']}", "", found["code"])
        yield Block(page, line, found["language"], code, found["mark"], found["value"])


def quoted_in(page):
    """The page's inline code, and the lines of its shell blocks."""
    prose = FENCE.sub("", page.read_text("utf-8"))
    commands = [block.code for block in blocks_of(page) if block.language == "sh"]
    return re.findall(r"`([^`]+)`", prose) + "".join(commands).splitlines()


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
