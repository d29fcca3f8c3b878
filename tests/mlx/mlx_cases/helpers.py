"""What cases may call. Each function first receives the modules of the library under test."""

import copy
import functools
import io
import pickle
import types

import numpy as np


def weighted_sum(lib, outputs):
    """A loss that weighs each element differently."""
    mx = lib.mx
    leaves = [leaf for _, leaf in lib.utils.tree_flatten([outputs])]
    return sum((a.flatten() * mx.cos(mx.arange(a.size))).sum() for a in leaves)


def derived(lib, function, *arguments, **options):
    """The result, and its gradient in the first argument."""
    gradient = lib.mx.grad(lambda a: weighted_sum(lib, function(a, *arguments[1:], **options)))
    return function(*arguments, **options), gradient(arguments[0])


def inferred(lib, module, *arguments, **options):
    """A module's text, its parameters as they were drawn, and its output in both modes."""
    start = repr(module), module.parameters(), module.trainable_parameters()
    return start, module(*arguments, **options), module.eval()(*arguments, **options)


def layer(lib, module, *arguments, **options):
    """The same, after the gradients in its parameters and its first input."""

    def loss(parameters, first):
        module.update(parameters)
        return weighted_sum(lib, module(first, *arguments[1:], **options))

    parameters = module.trainable_parameters()
    argnums = (0, 1) if arguments[0].dtype == lib.mx.float32 else 0
    gradients = lib.mx.grad(loss, argnums)(parameters, arguments[0])
    return gradients, inferred(lib, module.update(parameters), *arguments, **options)


def model(lib):
    nn = lib.nn
    net = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Sequential(nn.Linear(32, 2, bias=False)))
    net.extra = {"scale": lib.mx.ones(2), "name": "net", "norms": [nn.RMSNorm(2)]}
    return net


def trained(lib, optimizer, dtype=None):
    """The parameters and the state after each of four steps."""
    mx = lib.mx
    net = model(lib)
    net.set_dtype(dtype or mx.float32)
    history = []
    for step in range(4):
        gradients = lib.utils.tree_map(lambda p, s=step: mx.cos(p * 3 + s), net.parameters())
        optimizer.update(net, gradients)
        history.append((net.parameters(), lib.utils.tree_map(lambda a: a, optimizer.state)))
    return history, optimizer.learning_rate


def names_in(lib, tree):
    return sorted(name for name, _ in lib.utils.tree_flatten(tree, is_leaf=lib.nn.Module.is_module))


FUNCTIONS = {f.__name__: f for f in (derived, inferred, layer, model, trained, names_in)}


def bound_to(modules, names):
    lib = types.SimpleNamespace(**modules)
    bound = {name: functools.partial(FUNCTIONS[name], lib) for name in names & FUNCTIONS.keys()}
    return bound | {"np": np, "copy": copy, "io": io, "pickle": pickle}
