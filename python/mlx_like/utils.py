"""Functions over trees: nested lists, tuples and dicts, in which anything else is a leaf."""

from collections.abc import Callable, Iterable, Mapping
from itertools import zip_longest
from typing import Any

from mlx_like.core import array

__all__ = [
    "tree_flatten",
    "tree_map",
    "tree_map_with_path",
    "tree_merge",
    "tree_reduce",
    "tree_unflatten",
]

IsLeaf = Callable[[Any], bool] | None

_SEQUENCES = (list, tuple)
_BRANCHES = (dict, list, tuple)


def _like(sequence: Any, items: list[Any]) -> Any:
    kind = type(sequence)
    if kind is list:
        return items
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def _map_one(fn: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {k: fn(v) if type(v) is array else _map_one(fn, v) for k, v in tree.items()}
    if isinstance(tree, _SEQUENCES):
        return _like(tree, [fn(v) if type(v) is array else _map_one(fn, v) for v in tree])
    return fn(tree)


def _map_two(fn: Callable[[Any, Any], Any], tree: Any, other: Any) -> Any:
    if isinstance(tree, dict):
        return {
            k: fn(v, other[k]) if type(v) is array else _map_two(fn, v, other[k])
            for k, v in tree.items()
        }
    if isinstance(tree, _SEQUENCES):
        return _like(tree, [_map_two(fn, v, other[i]) for i, v in enumerate(tree)])
    return fn(tree, other)


def _map_any(fn: Callable[..., Any], tree: Any, rest: Iterable[Any], is_leaf: IsLeaf) -> Any:
    if (is_leaf is not None and is_leaf(tree)) or not isinstance(tree, _BRANCHES):
        return fn(tree, *rest)
    if isinstance(tree, dict):
        return {k: _map_any(fn, v, [r[k] for r in rest], is_leaf) for k, v in tree.items()}
    mapped = [_map_any(fn, v, [r[i] for r in rest], is_leaf) for i, v in enumerate(tree)]
    return _like(tree, mapped)


def tree_map(fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree of the same form, with `fn(leaf, *others)` in place of each leaf.

    The others come from the same place in each tree of `rest`, which may hold more than `tree`.
    A branch for which `is_leaf` is true is not entered. Every kind of dict becomes a plain one.
    """
    if is_leaf is None:
        if not rest:
            return _map_one(fn, tree)
        if len(rest) == 1:
            return _map_two(fn, tree, rest[0])
    return _map_any(fn, tree, rest, is_leaf)


def tree_map_with_path(
    fn: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None, path: Any = None
) -> Any:
    """As `tree_map`, but calls `fn(path, leaf, *others)`. A path reads like "layers.0.weight"."""
    if (is_leaf is not None and is_leaf(tree)) or not isinstance(tree, _BRANCHES):
        return fn(path, tree, *rest)
    prefix = f"{path}." if path else ""
    mapped = {
        k: tree_map_with_path(fn, v, *[r[k] for r in rest], is_leaf=is_leaf, path=f"{prefix}{k}")
        for k, v in (tree.items() if isinstance(tree, dict) else enumerate(tree))
    }
    return mapped if isinstance(tree, dict) else _like(tree, list(mapped.values()))


def _flatten(tree: Any, path: str, is_leaf: IsLeaf, pairs: list[tuple[str, Any]]) -> None:
    if (is_leaf is not None and is_leaf(tree)) or not isinstance(tree, _BRANCHES):
        pairs.append((path[1:], tree))
        return
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        _flatten(child, f"{path}.{key}", is_leaf, pairs)


def tree_flatten(
    tree: Any,
    prefix: str = "",
    is_leaf: IsLeaf = None,
    destination: list[tuple[str, Any]] | dict[str, Any] | None = None,
) -> Any:
    """The leaves as a list of (path, leaf), or added to `destination`: a list or a dict.

    A prefix starts with a dot, which is dropped: ".model" gives paths such as "model.weight".
    """
    if destination is None:
        destination = []
    if isinstance(destination, list):
        _flatten(tree, prefix, is_leaf, destination)
    elif isinstance(destination, dict):
        destination.update(tree_flatten(tree, prefix, is_leaf))
    else:
        raise ValueError(
            f"[tree_flatten] The destination must be a list or a dict, not "
            f"{type(destination).__name__}."
        )
    return destination


def tree_unflatten(tree: Iterable[tuple[str, Any]] | Mapping[str, Any]) -> Any:
    """The tree that has these (path, leaf) pairs. Of two with one path, the later counts.

    A branch whose keys are all numbers becomes a list, with `{}` in its gaps.
    """
    pairs = list(tree.items() if isinstance(tree, Mapping) else tree)
    if pairs and not any(path for path, _ in pairs):
        return pairs[-1][1]
    groups: dict[str, list[tuple[str, Any]]] = {}
    for path, leaf in pairs:
        key, _, below = path.partition(".")
        groups.setdefault(key, []).append((below, leaf))
    children = {key: tree_unflatten(group) for key, group in groups.items()}
    if not all(key.isdecimal() and key == str(int(key)) for key in children):
        return children
    return [children.get(str(i), {}) for i in range(max(map(int, children), default=-1) + 1)]


def tree_reduce(
    fn: Callable[[Any, Any], Any], tree: Any, initializer: Any = None, is_leaf: IsLeaf = None
) -> Any:
    """Folds the leaves with `fn(total, leaf)`, starting from `initializer` or the first leaf."""
    if (is_leaf is not None and is_leaf(tree)) or not isinstance(tree, _BRANCHES):
        return tree if initializer is None else fn(initializer, tree)
    total = initializer
    for child in tree.values() if isinstance(tree, dict) else tree:
        total = tree_reduce(fn, child, total, is_leaf)
    return total


def _is_vacant(tree: Any) -> bool:
    return tree is None or (isinstance(tree, _BRANCHES) and not tree)


def tree_merge(tree_a: Any, tree_b: Any, merge_fn: Callable[[Any, Any], Any] | None = None) -> Any:
    """A tree with the leaves of both. Where each has one, `merge_fn(a, b)` must decide."""
    if _is_vacant(tree_a):
        return tree_a if tree_b is None else tree_b
    if _is_vacant(tree_b):
        return tree_a
    if isinstance(tree_a, dict) and isinstance(tree_b, dict):
        return {k: tree_merge(tree_a.get(k), tree_b.get(k), merge_fn) for k in {**tree_a, **tree_b}}
    if isinstance(tree_a, _SEQUENCES) and isinstance(tree_b, _SEQUENCES):
        return _like(tree_a, [tree_merge(a, b, merge_fn) for a, b in zip_longest(tree_a, tree_b)])
    if merge_fn is None:
        raise ValueError("[tree_merge] Both trees have a leaf in one place. Give a `merge_fn`.")
    return merge_fn(tree_a, tree_b)
