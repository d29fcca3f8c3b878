"""Every public name of MLX, under both libraries."""

import functools
import re

import pytest

from differences import DIFFERENCES, LEFT_OUT, NEVER_SUCCEED
from libraries import public_names
from mlx_cases import CASES
from outcomes import run
from signatures import signature_differences

OMITTED = {name for names in LEFT_OUT.values() for name in names.split()}
UNRUNNABLE = {name for names in NEVER_SUCCEED.values() for name in names.split()}
NAMES = [name for name in public_names() if name not in OMITTED]
PATTERNS = [re.compile(pattern, re.S) for patterns in DIFFERENCES.values() for pattern in patterns]


@functools.cache
def compared(name):
    differences, has_succeeded = run(name, CASES.get(name, []))
    return signature_differences(name) + differences, has_succeeded


def is_listed(difference):
    return any(pattern.search(difference) for pattern in PATTERNS)


def test_every_name_of_mlx_is_covered():
    uncovered = [name for name in NAMES if name not in UNRUNNABLE and not compared(name)[1]]
    assert not uncovered, f"No case of these succeeds under MLX: {' '.join(uncovered)}"


@pytest.mark.parametrize("name", NAMES)
def test_a_name_differs_from_mlx_only_as_listed(name):
    unlisted = [difference for difference in compared(name)[0] if not is_listed(difference)]
    assert not unlisted, "\n".join(unlisted)


def test_the_tables_name_only_what_mlx_has():
    assert {*CASES, *OMITTED, *UNRUNNABLE} <= set(public_names())


def test_every_listed_difference_still_exists():
    seen = [difference for name in NAMES for difference in compared(name)[0]]
    assert [p.pattern for p in PATTERNS if not any(map(p.search, seen))] == []
