"""Gives a header's comments the markup that Doxygen needs, and that a reader of code does not."""

import re

from .pages import ROOT

# A comment that stands apart is about the file, or about all the declarations after it.
_REMARK = re.compile(r"(?:\A|(?<=\n\n))(?:///?(?: .*)?\n)+(?=\n|#pragma once)")
# A comment covers the declarations up to the next comment or blank line.
_RUN = re.compile(
    r"(?m)^(?P<comment>(?P<indent> *)///.*\n(?: *///.*\n)*)(?P<code>(?:(?P=indent)(?! *///).+\n)+)"
)
_NAME = re.compile(r"(operator ?(?:\(\)|[^(]+)|\w+)(?:\(| =|;)")
_PLAIN_OP = re.compile(r'(?m)^MLX_LIKE_PLAIN_OP\((\w+), +(\d),[^"]*"(.*)"\)')
_TABLE = '#include "mlx_like/base/elementwise.def"\n'
_OPENING = re.compile(r"(?m)^namespace (?!.*detail)[\w:]+ \{$")
_CLOSING = re.compile(r"(?m)^\}  // namespace (?!.*detail)")


def _name_in(declaration: str) -> str:
    found = _NAME.search(re.sub(r"template <.*>\n", "", declaration))
    return found[1] if found else ""


def _shared(run: re.Match[str]) -> str:
    """Gives each declaration of a run its comment, after the names if there are several."""
    comment, indent = run["comment"], run["indent"]
    declarations = re.split(rf"(?<=[;}}]\n)(?={indent}[\w\[~](?!.*///<))", run["code"])
    names = dict.fromkeys(map(_name_in, declarations))
    if len(names) > 1 and all(name.islower() for name in names):
        comment = comment.replace("/// ", f"/// {', '.join(f'`{name}`' for name in names)}: ", 1)
    return "".join(comment + declaration for declaration in declarations)


def _table_ops() -> str:
    """Declarations for the rows of the elementwise table. A macro cannot write their comments."""
    table = (ROOT / "mlx_like/base/elementwise.def").read_text("utf-8")
    operands = {"1": "const array& a", "2": "const array& a, const array& b"}
    return "".join(
        f"\n/// {doc}\narray {name}({operands[arity]}, StreamOrDevice s = {{}});\n"
        for name, arity, doc in _PLAIN_OP.findall(table)
    )


def _escaped(comment: re.Match[str]) -> str:
    """Doxygen takes `vector<int>` for HTML and `#x` for a link, unless they are quoted as code."""
    return re.sub(r"(`[^`]*`)|([<#%])", lambda part: part[1] or f"\\{part[2]}", comment[0])


def for_doxygen(include: str, source: str) -> str:
    """The header as a group, so that its declarations and remarks make one page."""
    group = "@addtogroup " + re.sub(r"\W", "_", include)
    remarks = [re.sub(r"(?m)^/+ ?", "", remark) for remark in _REMARK.findall(source)]
    heading = "\n".join([f"{group} {include}", f"@details `#include <{include}>`\n", *remarks])
    source = _RUN.sub(_shared, _REMARK.sub("", source))
    if "define MLX_LIKE_PLAIN_OP" in source:
        source = source.replace(_TABLE, _table_ops())
    source = _OPENING.sub(rf"\g<0>\n/// {group}\n/// @{{\n", source)
    source = _CLOSING.sub(r"/// @}\n\n\g<0>", source)
    source = "".join(f"/// {line}\n" for line in heading.splitlines()) + f"\n{source}\n"
    return re.sub(r"(?:(?<=/// )|(?<=///< )).*", _escaped, source)
