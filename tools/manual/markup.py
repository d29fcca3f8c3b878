"""Gives a header's comments the markup that Doxygen needs, and that a reader of code does not."""

import re
from collections.abc import Iterator

# A comment that stands apart is about the file, or about all the declarations after it.
_REMARK = re.compile(r"(?:\A|(?<=\n\n))(?:///?(?: .*)?\n)+(?=\n|#pragma once)")
_OPENING = re.compile(r"(?m)^namespace (?!.*detail)[\w:]+ \{$")
_CLOSING = re.compile(r"(?m)^\}  // namespace (?!.*detail)")


def _with_shared_comments(source: str) -> Iterator[str]:
    """A comment covers the declarations up to the next comment or blank line, so each gets it."""
    comment: list[str] = []
    previous = ""
    for line in source.splitlines():
        if line.lstrip().startswith("///"):
            comment = [*comment, line] if previous.lstrip().startswith("///") else [line]
        elif comment:
            indent = comment[0].partition("///")[0]
            if not line or not line.startswith(indent):
                comment = []
            elif previous.endswith((";", "}")) and re.match(rf"{indent}[\w\[~](?!.*///<)", line):
                yield from comment
        yield line
        previous = line


def _escaped(comment: re.Match[str]) -> str:
    """Doxygen takes `vector<int>` for HTML and `#x` for a link, unless they are quoted as code."""
    return re.sub(r"(`[^`]*`)|([<#%])", lambda part: part[1] or f"\\{part[2]}", comment[0])


def for_doxygen(include: str, source: str) -> str:
    """The header as a group, so that its declarations and remarks make one page."""
    group = "@addtogroup " + re.sub(r"\W", "_", include)
    remarks = [re.sub(r"(?m)^/+ ?", "", remark) for remark in _REMARK.findall(source)]
    heading = "\n".join([f"{group} {include}", f"@details `#include <{include}>`\n", *remarks])
    source = "\n".join(_with_shared_comments(_REMARK.sub("", source)))
    source = _OPENING.sub(rf"\g<0>\n/// {group}\n/// @{{\n", source)
    source = _CLOSING.sub(r"/// @}\n\n\g<0>", source)
    source = "".join(f"/// {line}\n" for line in heading.splitlines()) + f"\n{source}\n"
    return re.sub(r"(?:(?<=/// )|(?<=///< )).*", _escaped, source)
