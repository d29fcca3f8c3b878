"""The two libraries, and their public names."""

import functools
import importlib
import inspect
import types

OURS, THEIRS = "mlx_like", "mlx"
MODULES = {"mx": "core", "nn": "nn", "optim": "optimizers", "utils": "utils"}
SCOPES = """
    mx mx.array mx.ArrayAt mx.random mx.fft mx.linalg mx.fast mx.cuda mx.metal mx.distributed
    nn nn.Module nn.losses nn.init nn.utils nn.layers.distributed optim utils
""".split()
# What Python gives to a class of its own accord.
PLUMBING = """
    __class__ __dict__ __doc__ __hash__ __module__ __new__ __weakref__ __buffer__
    __release_buffer__ __delitem__ __annotations__ __firstlineno__ __static_attributes__
""".split()


@functools.cache
def modules_of(library):
    return {short: importlib.import_module(f"{library}.{name}") for short, name in MODULES.items()}


def find(library, name):
    """The object that a program would call `mx.linalg.norm`, say."""
    first, *rest = name.split(".")
    return functools.reduce(getattr, rest, modules_of(library)[first])


def is_offered(scope, name, value):
    if isinstance(scope, type):
        return name not in PLUMBING and (scope.__name__ == "array" or not name.startswith("_"))
    if name.startswith("_") or isinstance(value, types.ModuleType):
        return False
    if scope.__name__.startswith("mlx.core"):
        return True
    # A Python module also holds whatever it imports.
    home = getattr(inspect.unwrap(value), "__module__", None) or ""
    return home.startswith(scope.__name__) or scope.__name__ == "mlx.nn"


def public_names():
    """Every name that the installed MLX offers."""
    names = {"mx.random.state"}  # It is made on first use.
    for path in SCOPES:
        scope = find(THEIRS, path)
        names |= {f"{path}.{n}" for n, value in vars(scope).items() if is_offered(scope, n, value)}
    return sorted(names)
