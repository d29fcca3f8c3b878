"""The generated stubs, against the modules that they describe."""

import ast
import inspect
import os
import subprocess
import sys
from pathlib import Path

import mlx_like.core as mx
import pytest

STUBS = Path(mx.__file__).parent / "core"
MODULES = {"__init__": mx, **dict(inspect.getmembers(mx, inspect.ismodule))}


def declarations(node):
    for statement in node.body:
        match statement:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name, statement
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                yield name, statement
            case ast.ImportFrom(level=1, names=[alias]):
                yield alias.name, statement


def signature_of(definition):
    """The signature of a stub's function as Python itself reads it, without annotations."""
    for parameter in ast.walk(definition.args):
        if isinstance(parameter, ast.arg):
            assert parameter.annotation or parameter.arg == "self", definition.name
            parameter.annotation = None
    return inspect.signature(eval(f"lambda {ast.unparse(definition.args)}: 0", dict(vars(mx))))


def check_scope(node, scope):
    declared = dict(declarations(node))
    public = {name for name in vars(scope) if not name.startswith("_")}
    assert public <= set(declared) <= set(dir(scope)), scope
    for name, statement in declared.items():
        value = getattr(scope, name)
        if isinstance(statement, ast.ClassDef):
            assert ast.get_docstring(statement), name
            check_scope(statement, value)
        elif isinstance(statement, ast.FunctionDef) and isinstance(
            value, type(mx.sum) | type(mx.array.sum)
        ):
            assert ast.get_docstring(statement), name
            assert signature_of(statement) == inspect.signature(value), name


@pytest.mark.parametrize("name", MODULES)
def test_a_stub_declares_what_its_module_has(name):
    check_scope(ast.parse((STUBS / f"{name}.pyi").read_text()), MODULES[name])


def test_the_stub_of_array_has_every_operator():
    stub = dict(declarations(ast.parse((STUBS / "__init__.pyi").read_text())))
    special = {name for name, value in vars(mx.array).items() if callable(value)}
    undeclared = special - set(dict(declarations(stub["array"])))
    assert undeclared == {"__new__", "__repr__", "__delitem__"}


PROGRAM = """\
from typing import assert_type

import mlx_like.core as mx

x = mx.random.normal((2, 3), dtype=mx.float16, stream=mx.new_stream(mx.cpu))
x[..., 0:1] = 1
x += 2
with mx.stream(mx.cpu):
    y = mx.fast.rms_norm(2 * x @ x.T, None, 1e-5).sum(axis=(0, 1), keepdims=True)
assert_type(y.at[0].add(1).shape, tuple[int, ...])
assert_type(mx.concat([row for row in x]).split(2), list[mx.array])
mx.sum(x, axis="0")  # type: ignore[arg-type]
mx.exp(x, mx.cpu)  # type: ignore[call-arg]
"""


def test_mypy_accepts_a_program_and_finds_its_mistakes(tmp_path):
    pytest.importorskip("mypy")
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "-c", PROGRAM],
        cwd=tmp_path,
        env={**os.environ, "MYPYPATH": str(STUBS.parents[1])},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
