"""Finds the declarations of a header that no /// comment covers. It relies on clang-format."""

import re

SELF_EVIDENT = re.compile(
    r"""(enum\ class|class|struct)\ \w+(\ :\ \w+)?;       # a forward declaration
      | using\ (enum|std::) | friend | MLX_LIKE_DRIVER  # names that come from elsewhere
      | .*\ override\b | inline\ \w+::                  # documented where first declared
      | (virtual\ )?~ | .*\ =\ (default|delete);        # special members
      | (?P<type>\w+)\((const\ )?(?P=type)& | \w+&\ operator=\(""",
    re.VERBOSE,
)
FIELD = re.compile(r"(?!using|static|enum|struct|class)[^(]*( = .*)?(;|\{\};)( *//.*)?$")


def undocumented(text):
    """Yields each such line, of a namespace or of the public part of one of its classes."""
    text = re.sub(r"(?ms)^#define .*?[^\\]$|^#ifdef .*?^#endif", "", text)
    text = re.sub(r"(?ms)^namespace detail \{.*?^\}  // namespace detail", "", text)
    covered = in_public_part = False
    for line in text.splitlines():
        code = line.strip()
        indent = len(line) - len(line.lstrip())
        if not code or code.startswith("///"):
            covered = bool(code)
        elif code in ("public:", "protected:", "private:"):
            covered, in_public_part = False, code == "public:"
        elif not code.startswith(("//", "#", "namespace", 'extern "C"', "}", "template")):
            is_member = indent == 2 and in_public_part and not FIELD.match(code)
            if (indent == 0 or is_member) and not covered and not SELF_EVIDENT.match(code):
                yield code
            if indent == 0:
                in_public_part = code.startswith("struct") and code.endswith("{")
                covered = covered and not in_public_part
