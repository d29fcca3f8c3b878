"""`Module`, from which layers and models derive."""

import os
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, NoReturn, Self

import mlx_like.core as mx
from mlx_like.core import array
from mlx_like.utils import tree_flatten, tree_unflatten

Filter = Callable[["Module", str, Any], bool]
Keys = str | list[str] | None

_BRANCHES = (dict, list)
_MEMBERS = (array, dict, list, tuple)
_member = dict.get


class MissingMemberError(AttributeError, KeyError):
    """What both `module.name` and `module["name"]` raise."""

    def __str__(self) -> str:
        # Python 3.14 would choose KeyError's, which adds quotes.
        return Exception.__str__(self)


def _is_floating(dtype: mx.Dtype) -> bool:
    return mx.issubdtype(dtype, mx.floating)


class Module(dict[str, Any]):
    """A dict of arrays and other modules, whose items are also its attributes.

    An array, dict, list or tuple that is assigned to an attribute becomes an item. The parameters
    are the arrays among the items, in their lists and dicts, and in the modules found there. A name
    that starts with an underscore holds none.
    """

    def __init__(self) -> None:
        # The paths, from this module, of its frozen members.
        self._no_grad: set[str] = set()
        self._training = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        mx._shorten_slots(cls)

    if TYPE_CHECKING:

        def __getattr__(self, key: str) -> Any: ...

        __call__: Callable[..., Any]
    else:
        # A model reads hundreds of members for each token. This way none costs a Python call.
        __getattr__ = dict.__getitem__

    def __missing__(self, key: str) -> NoReturn:
        # Python also comes here when a property raises AttributeError, and drops that error.
        if isinstance(found := getattr(type(self), str(key), None), property):
            found.__get__(self)
        raise MissingMemberError(f"{type(self).__name__!r} object has no attribute {key!r}")

    def __setattr__(self, key: str, val: Any) -> None:
        if not isinstance(val, _MEMBERS):
            object.__setattr__(self, key, val)
            dict.pop(self, key, None)
        elif key in self or not hasattr(type(self), key):
            self.__dict__.pop(key, None)
            self[key] = val
        elif isinstance(found := getattr(type(self), key), property) and found.fset:
            object.__setattr__(self, key, val)
        elif isinstance(found, property) and not hasattr(self, key):
            # A property that raises AttributeError hides nothing: Python then asks __getattr__.
            self[key] = val
        else:
            raise AttributeError(
                f"[Module] The class {type(self).__name__} has an attribute {key!r}, which would "
                "hide this member. Give it another name."
            )

    def __delattr__(self, name: str) -> None:
        if name in self:
            del self[name]
        else:
            object.__delattr__(self, name)

    @property
    def training(self) -> bool:
        """Whether layers such as Dropout act as they do in training."""
        return self._training

    @property
    def state(self) -> Self:
        """The module itself: a tree of every array it holds, for `mx.eval` or `mx.compile`."""
        return self

    def _extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        children = tree_flatten(self.children(), is_leaf=self.is_module)
        lines = "".join(f"\n({path}): {child!r}" for path, child in children)
        body = textwrap.indent(lines, "  ") + "\n" if children else ""
        return f"{type(self).__name__}({self._extra_repr()}{body})"

    def load_weights(
        self,
        file_or_weights: str | os.PathLike[str] | Iterable[tuple[str, array]] | Mapping[str, array],
        strict: bool = True,
    ) -> Self:
        """Takes parameters from a .safetensors or .npz file, or from (path, array) pairs.

        With `strict` they must be exactly the module's, with the same shapes.
        """
        source: Any = file_or_weights
        if isinstance(source, str | os.PathLike):
            source = mx.load(os.fspath(source))
            if not isinstance(source, dict):
                raise ValueError(f"[load_weights] {file_or_weights} holds one array with no name.")
        weights = dict(source)
        if strict:
            _check_weights(weights, tree_flatten(self.parameters(), destination={}))
        if weights:
            self.update(tree_unflatten(weights), strict=False)
        return self

    def save_weights(self, file: str | os.PathLike[str]) -> None:
        """Writes the parameters to a .safetensors or .npz file."""
        path = os.fspath(file)
        weights = tree_flatten(self.parameters(), destination={})
        if path.endswith(".safetensors"):
            mx.save_safetensors(path, weights)
        elif path.endswith(".npz"):
            mx.savez(path, **weights)
        else:
            raise ValueError(f"[save_weights] {path} must end in .safetensors or .npz.")

    @staticmethod
    def is_module(value: Any) -> bool:
        """Whether the value is a `Module`."""
        return isinstance(value, Module)

    @staticmethod
    def valid_child_filter(module: "Module", key: str, value: Any) -> bool:
        """A filter for `filter_and_map`: the containers in which modules may lie."""
        return isinstance(value, _BRANCHES)

    @staticmethod
    def valid_parameter_filter(module: "Module", key: str, value: Any) -> bool:
        """A filter for `filter_and_map`: arrays, dicts and lists, unless the key starts with _."""
        return isinstance(value, (array, dict, list)) and not key.startswith("_")

    @staticmethod
    def trainable_parameter_filter(module: "Module", key: str, value: Any) -> bool:
        """`valid_parameter_filter`, without the keys that the module has frozen."""
        return Module.valid_parameter_filter(module, key, value) and key not in module._no_grad

    def filter_and_map(
        self,
        filter_fn: Filter,
        map_fn: Callable[[Any], Any] | None = None,
        is_leaf_fn: Filter | None = None,
    ) -> dict[str, Any]:
        """A tree of plain dicts and lists of what passes `filter_fn(module, path, value)`.

        Each leaf goes through `map_fn`. Inside a list or dict, what does not pass leaves a `{}`.
        """
        return {
            key: _kept(self, key, value, filter_fn, map_fn, is_leaf_fn)
            for key, value in self.items()
            if filter_fn(self, key, value)
        }

    def parameters(self) -> dict[str, Any]:
        """The parameters, as a tree of plain dicts and lists."""
        if self.valid_parameter_filter is Module.valid_parameter_filter:
            return _parameters(self, False)
        return self.filter_and_map(self.valid_parameter_filter)

    def trainable_parameters(self) -> dict[str, Any]:
        """The parameters that are not frozen."""
        if self.trainable_parameter_filter is Module.trainable_parameter_filter:
            return _parameters(self, True)
        return self.filter_and_map(self.trainable_parameter_filter)

    def children(self) -> dict[str, Any]:
        """A tree of the modules directly below this one."""
        return self.filter_and_map(self.valid_child_filter, is_leaf_fn=_is_module)

    def leaf_modules(self) -> dict[str, Any]:
        """A tree of the modules, at any depth, that hold no others."""
        return self.filter_and_map(self.valid_child_filter, is_leaf_fn=_is_childless_module)

    def update(self, parameters: Any, strict: bool = True) -> Self:  # type: ignore[override]
        """Replaces the parameters that the tree has, which need not be all.

        With `strict`, anything in it that matches no parameter is an error.
        """
        _update(self, parameters, strict)
        return self

    def apply(self, map_fn: Callable[[array], array], filter_fn: Filter | None = None) -> Self:
        """Replaces each parameter, or each that passes the filter, by `map_fn` of it."""
        return self.update(self.filter_and_map(filter_fn or self.valid_parameter_filter, map_fn))

    def update_modules(self, modules: Any, strict: bool = True) -> Self:
        """Replaces the modules that the tree has. Its form is that of `leaf_modules()`."""
        _update_modules(self, modules, strict)
        return self

    def apply_to_modules(self, apply_fn: Callable[[str, "Module"], Any]) -> Self:
        """Calls `apply_fn(path, module)` on this module and every one below it, parents first."""
        pending: list[tuple[str, Module]] = [("", self)]
        while pending:
            path, module = pending.pop()
            apply_fn(path, module)
            prefix = f".{path}" if path else ""
            pending += tree_flatten(module.children(), prefix, self.is_module)
        return self

    def modules(self) -> list["Module"]:
        """This module and every one below it."""
        return [module for _, module in self.named_modules()]

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """The (path, module) of this module and every one below it."""
        found = []
        self.apply_to_modules(lambda path, module: found.append((path, module)))
        return found

    def freeze(self, *, recurse: bool = True, keys: Keys = None, strict: bool = False) -> Self:
        """Excludes parameters from training: all, or those with these names, such as "bias".

        With `strict`, a name that no module has is a KeyError.
        """
        modules: list[Module] = self.modules() if recurse else [self]
        names = _checked_keys("freeze", modules, keys, strict)
        for module in modules:
            module._no_grad.update(_own_parameter_paths(module) if names is None else names)
        return self

    def unfreeze(self, *, recurse: bool = True, keys: Keys = None, strict: bool = False) -> Self:
        """Undoes `freeze`, whose arguments it takes."""
        modules: list[Module] = self.modules() if recurse else [self]
        names = _checked_keys("unfreeze", modules, keys, strict)
        for module in modules:
            if names is None:
                module._no_grad.clear()
            else:
                module._no_grad.difference_update(names)
            module._no_grad.update(module._never_trained())
        return self

    def _never_trained(self) -> Iterable[str]:
        """The parameters that stay frozen through `unfreeze`."""
        return ()

    def _set_training_mode(self, mode: bool) -> None:
        self._training = mode

    def train(self, mode: bool = True) -> Self:
        """Sets `training` on this module and every one below it."""
        return self.apply_to_modules(lambda _, module: module._set_training_mode(mode))

    def eval(self) -> Self:
        """The same as `train(False)`. It evaluates no array."""
        return self.train(False)

    def set_dtype(
        self, dtype: mx.Dtype, predicate: Callable[[mx.Dtype], bool] | None = _is_floating
    ) -> None:
        """Converts the parameters whose dtype passes `predicate`, or with None all of them."""
        self.apply(lambda x: x.astype(dtype) if predicate is None or predicate(x.dtype) else x)


# As a closure that calls itself, it would keep a dropped model's memory until the next collection.
def _kept(
    module: Module,
    path: str,
    value: Any,
    filter_fn: Filter,
    map_fn: Callable[[Any], Any] | None,
    is_leaf_fn: Filter | None,
) -> Any:
    def inner(key: object, item: Any) -> Any:
        below = f"{path}.{key}"
        if not filter_fn(module, below, item):
            return {}
        return _kept(module, below, item, filter_fn, map_fn, is_leaf_fn)

    if is_leaf_fn(module, path, value) if is_leaf_fn else not isinstance(value, _BRANCHES):
        return map_fn(value) if map_fn else value
    if isinstance(value, Module):
        return value.filter_and_map(filter_fn, map_fn, is_leaf_fn)
    if isinstance(value, dict):
        return {key: inner(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [inner(i, item) for i, item in enumerate(value)]
    raise RuntimeError(
        f"[filter_and_map] {path}, of type {type(value).__name__}, passes the filter but "
        "is neither a leaf nor a branch."
    )


def _is_module(module: Module, path: str, value: Any) -> bool:
    return isinstance(value, Module)


def _is_childless_module(module: Module, path: str, value: Any) -> bool:
    return isinstance(value, Module) and not tree_flatten(value.children(), is_leaf=value.is_module)


def _parameters(module: Module, only_trainable: bool) -> dict[str, Any]:
    """`filter_and_map` with the usual filters written in, since every training step calls it."""
    frozen = module._no_grad if only_trainable else ()
    tree: dict[str, Any] = {}
    for key, value in module.items():
        if key in frozen or key[:1] == "_":
            continue
        if type(value) is array:
            tree[key] = value
        elif isinstance(value, Module):
            tree[key] = _parameters(value, only_trainable)
        elif isinstance(value, (dict, list, array)):
            tree[key] = _parameters_in(value, key, frozen, only_trainable)
    return tree


def _parameters_in(value: Any, path: str, frozen: Collection[str], only_trainable: bool) -> Any:
    if path in frozen:
        return {}
    if isinstance(value, Module):
        return _parameters(value, only_trainable)
    if isinstance(value, list):
        return [
            _parameters_in(v, f"{path}.{i}", frozen, only_trainable) for i, v in enumerate(value)
        ]
    if isinstance(value, dict):
        return {
            k: _parameters_in(v, f"{path}.{k}", frozen, only_trainable) for k, v in value.items()
        }
    return value if isinstance(value, array) else {}


def _own_parameter_paths(module: Module) -> list[str]:
    own = module.filter_and_map(
        lambda m, key, value: not m.is_module(value) and m.valid_parameter_filter(m, key, value)
    )
    return [path for path, _ in tree_flatten(own)]


def _checked_keys(op: str, modules: list[Module], keys: Keys, strict: bool) -> list[str] | None:
    if keys is None:
        return None
    names = [keys] if isinstance(keys, str) else list(keys)
    for name in names if strict else ():
        if not any(name in module or name in _own_parameter_paths(module) for module in modules):
            raise KeyError(f"[{op}] No module has a member {name!r}.")
    return names


def _check_weights(weights: dict[str, Any], parameters: dict[str, array]) -> None:
    if extra := sorted(weights.keys() - parameters.keys()):
        raise ValueError(f"[load_weights] The model has no parameter named: {', '.join(extra)}.")
    if missing := sorted(parameters.keys() - weights.keys()):
        raise ValueError(f"[load_weights] The weights lack: {', '.join(missing)}.")
    for path, parameter in parameters.items():
        weight = weights[path]
        if not isinstance(weight, array):
            raise ValueError(f"[load_weights] {path} is {type(weight).__name__}, not an array.")
        if weight.shape != parameter.shape:
            raise ValueError(
                f"[load_weights] {path} has shape {weight.shape}, but the model's has "
                f"{parameter.shape}."
            )


def _matched(op: str, target: Any, tree: Any, strict: bool) -> list[tuple[Any, Any]]:
    """The (key, value) of the tree's top level for which the target has a place."""
    if isinstance(tree, dict):
        places: Collection[Any] = target if isinstance(target, dict) else ()
        pairs = list(tree.items())
    elif isinstance(tree, list):
        if isinstance(target, dict):
            # Keys such as "0" come back from tree_unflatten as positions, with `{}` in the gaps.
            places = target
            pairs = [(str(i), item) for i, item in enumerate(tree) if not _is_gap(item)]
        else:
            places = range(len(target) if isinstance(target, list) else 0)
            pairs = list(enumerate(tree))
    elif strict:
        raise ValueError(
            f"[{op}] A value of type {type(tree).__name__} cannot take the place of one of type "
            f"{type(target).__name__}."
        )
    else:
        return []
    if strict and (unknown := [key for key, _ in pairs if key not in places]):
        raise ValueError(f"[{op}] This {type(target).__name__} has no member {unknown[0]!r}.")
    return [pair for pair in pairs if pair[0] in places]


def _is_gap(tree: Any) -> bool:
    return type(tree) is dict and not tree


def _update(target: Any, tree: Any, strict: bool) -> None:
    if type(tree) is not dict or not isinstance(target, dict):
        for key, new in _matched("update", target, tree, strict):
            _update_member(target, key, new, strict)
        return
    # Every training step comes through here twice, so the usual cases go first.
    for key, new in tree.items():
        old = _member(target, key)
        if type(new) is array and type(old) is array:
            target[key] = new
        elif isinstance(old, _BRANCHES):
            _update(old, new, strict)
        elif _matched("update", target, {key: new}, strict):
            _update_member(target, key, new, strict)


def _update_member(target: Any, key: Any, new: Any, strict: bool) -> None:
    old = target[key]
    if not isinstance(old, array):
        _update(old, new, strict)
    elif isinstance(new, array):
        target[key] = new
    elif not _is_gap(new):
        if strict:
            raise ValueError(f"[update] {key!r} must be an array, not {type(new).__name__}.")
        target[key] = new


def _update_modules(target: Any, tree: Any, strict: bool) -> None:
    for key, new in _matched("update_modules", target, tree, strict):
        old = target[key]
        if isinstance(old, Module) and isinstance(new, Module):
            target[key] = new
        else:
            _update_modules(old, new, strict)
