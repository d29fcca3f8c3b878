"""Compares what two functions accept."""

import ast
import inspect
import re

from libraries import OURS, THEIRS, find, modules_of

Parameter = inspect.Parameter
POSITIONAL = Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD
VARIADIC = Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD


def declared(text, defaults):
    """A signature from nanobind's description, which writes the default number i as `\\i`."""
    text = re.sub(
        r"\\=?(\d+)", r"defaults[\1]", text[: text.rindex("->")] if "->" in text else text
    )
    text = text.replace("[writable=False]", "")
    arguments = ast.parse(f"{text}: ...").body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    scope = {**vars(modules_of(THEIRS)["mx"]), "defaults": defaults}
    return inspect.signature(eval(f"lambda {ast.unparse(arguments)}: None", scope))


def signatures_of(function):
    """One for each overload, and none for what is not a function or does not say."""
    if inspect.isclass(function) and hasattr(function.__init__, "__nb_signature__"):
        return []
    if hasattr(function, "__nb_signature__"):
        return [declared(text, defaults) for text, _, defaults in function.__nb_signature__]
    if inspect.isbuiltin(function) and function.__doc__.startswith(f"{function.__name__}("):
        return [declared(f"def {function.__doc__.splitlines()[0]}", ())]
    try:
        return [inspect.signature(function)]
    except (TypeError, ValueError):
        return []


def spelled(default):
    """The same text for the same default in either library."""
    if default is Parameter.empty:
        return "none"
    if callable(default):
        return "a function"
    if isinstance(default, list | tuple):
        return repr(list(default))
    return repr(float(default) if type(default) is int else default).replace(OURS, THEIRS)


def shortfalls(ours, theirs):
    """How a call that fits their signature could fail with ours, or mean something else."""
    unmatched = dict(ours.parameters)
    in_order = [p for p in unmatched.values() if p.kind in POSITIONAL]
    for place, wanted in enumerate(theirs.parameters.values()):
        if wanted.name == "self":
            found = in_order[0]
        elif wanted.kind in VARIADIC:
            found = next((p for p in unmatched.values() if p.kind == wanted.kind), None)
        elif wanted.kind in POSITIONAL:
            found = in_order[place] if place < len(in_order) else None
        else:
            found = unmatched.get(wanted.name)
        if found is None:
            yield f"{wanted.name} is missing as {wanted.kind.description}"
            continue
        unmatched.pop(found.name, None)
        if wanted.name == "self" or wanted.kind in VARIADIC:
            continue
        if found.name != wanted.name:
            yield f"{wanted.name} is called {found.name}"
        elif found.kind == Parameter.POSITIONAL_ONLY != wanted.kind:
            yield f"{wanted.name} is no keyword"
        elif (default := spelled(found.default)) != spelled(wanted.default):
            yield f"{wanted.name} defaults to {default}, not {spelled(wanted.default)}"
    for extra in unmatched.values():
        if extra.default is Parameter.empty and extra.kind not in VARIADIC:
            yield f"{extra.name} is required"


def signature_differences(name):
    # Python itself calls the operators, and by position.
    if name.endswith("__") and not name.endswith(("init__", "dlpack__", "namespace__")):
        return []
    ours = signatures_of(find(OURS, name))
    return [
        f"{name} signature: {shortfall}"
        for theirs in signatures_of(find(THEIRS, name))
        for shortfall in shortfalls(ours[0], theirs)
    ]
