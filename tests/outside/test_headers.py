"""The installed headers."""

import re

import pytest
from declarations import undocumented
from user import ROOT

CUDA_HEADER = re.compile(r"#include <(cu(?!char)|nv)")


@pytest.fixture(scope="module")
def headers(prefix):
    """The text of each, by the path that includes it."""
    include = prefix / "include"
    return {
        str(path.relative_to(include)).removeprefix("mlx_like_cuda/"): path.read_text()
        for path in include.rglob("*")
        if path.is_file()
    }


def includes(text):
    return set(re.findall(r'#include "(.+)"', text))


def test_exactly_the_listed_headers_are_installed(prefix, headers):
    folders = "mlx_like|backend" if any(prefix.rglob("libmlx_like_cuda.so")) else "mlx_like"
    listing = (ROOT / "cmake/public_headers.txt").read_text()
    assert set(headers) == set(re.findall(rf"(?m)^(?:{folders})/.+", listing))


def test_the_planner_and_the_scheduler_stay_internal(headers):
    internal = r"/plan/|/runtime/(memory|process|spill|streams|tasks)/"
    assert not [name for name in headers if re.search(internal, name)]


def test_installed_headers_include_no_other(headers):
    missing = {name: includes(text) - set(headers) for name, text in headers.items()}
    assert not {name: paths for name, paths in missing.items() if paths}


def test_every_header_that_the_manual_includes_is_installed(headers):
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    text = "".join(page.read_text() for page in pages)
    named = set(re.findall(r'(?:include [<"]|`<)(mlx_like/\S+\.h)', text))
    assert named
    assert named <= set(headers)


def test_the_core_includes_no_cuda_header(headers):
    for name, text in headers.items():
        if name.startswith("mlx_like/"):
            assert not CUDA_HEADER.search(text), name
            assert all(path.startswith("mlx_like/") for path in includes(text)), name


def test_every_public_declaration_is_documented(headers):
    bare = {name: list(undocumented(text)) for name, text in headers.items() if name.endswith(".h")}
    assert not {name: lines for name, lines in bare.items() if lines}


def test_a_comment_covers_no_more_than_its_own_paragraph():
    text = "/// Both.\nint a();\nint b();\n\nint c();\n/// A type.\nstruct D {\n  int e();\n};\n"
    assert list(undocumented(text)) == ["int c();", "int e();"]
