"""The caches of a batch whose requests come and go, in which only their own rows move.

Each change is queued at once, so that the graph of the model's next step never includes it.
"""

import functools
from collections.abc import Sequence
from typing import Any

import mlx_like.core as mx

# Buffers have a multiple of this many positions, so that the pool can reuse their blocks.
_STEP = 256


def _with_room(used: mx.array, rows: int, before: int = 0, after: int = 0) -> mx.array:
    count, heads, length, width = used.shape
    positions = -(-(before + length + after) // _STEP) * _STEP
    buffer = mx.zeros((rows, heads, positions, width), used.dtype)
    buffer[:count, :, before : before + length] = used
    return buffer


@functools.lru_cache(maxsize=4)
def _shared_array(numbers: tuple[int, ...]) -> mx.array:
    """One array for all the layers, so that it is uploaded once."""
    return mx.array(numbers, mx.int32)


class _Roomy:
    """Mixed into mlx-lm's BatchKVCache, whose keys and values become windows on larger buffers.

    Assigning to either makes it the plain class again, so every inherited method stays right.
    """

    plain: type[Any]
    # The keys and the values, as (row, head, position, feature). The windows begin at `_start`.
    buffers: list[mx.array]
    _start: int
    _idx: int
    _padding: list[int]

    def take_over(self, padding: list[int]) -> None:
        self.buffers = [mx.contiguous(vars(self).pop(name)) for name in ("keys", "values")]
        self._start = 0
        self._set_padding(padding)

    def _window(self, part: int) -> mx.array:
        return self.buffers[part][: len(self._padding), :, self._start :]

    def _assign(self, name: str, value: mx.array) -> None:
        windows = {"keys": self._window(0), "values": self._window(1), name: value}
        del self.buffers
        self.__class__ = self.plain
        vars(self).update(windows)

    keys = property(lambda self: self._window(0), lambda self, x: self._assign("keys", x))
    values = property(lambda self: self._window(1), lambda self, x: self._assign("values", x))

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers)

    def _set_padding(self, padding: list[int]) -> None:
        self._padding = padding
        self.left_padding = mx.array(_shared_array(tuple(padding)))
        self.offset = self._idx - self.left_padding

    def _used(self, rows: slice, padding: int = 0) -> list[mx.array]:
        first, end = self._start + padding, self._start + self._idx
        return [buffer[rows, :, first:end] for buffer in self.buffers]

    def _reallocate(self, rows: int, before: int = 0, after: int = 0) -> None:
        """With room for so many rows, and so many more positions at each end."""
        used = self._used(slice(len(self._padding)))
        self.buffers = [_with_room(part, rows, before, after + _STEP // 2) for part in used]
        self._start = before
        del used
        mx.async_eval(self.buffers)

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[mx.array, ...]:
        count, added = len(self._padding), keys.shape[2]
        if self._start + self._idx + added > self.buffers[0].shape[2]:
            self._reallocate(len(self.buffers[0]), after=added)
        end = self._start + self._idx
        for buffer, new in zip(self.buffers, (keys, values), strict=True):
            buffer[:count, :, end : end + added] = new
        self._idx += added
        self.offset = self._idx - self.left_padding
        return tuple(self._used(slice(count)))

    def copy_out(self, row: int, single: Any) -> Any:
        used = self._used(slice(row, row + 1), self._padding[row])
        single.offset = used[0].shape[2]
        single.keys, single.values = (_with_room(part, 1)[:, :, : single.offset] for part in used)
        return single

    def drop(self, row: int) -> None:
        """The last row takes its place."""
        padding = self._padding[:]
        padding[row] = padding[-1]
        last = len(padding) - 1
        if row != last:
            for buffer in self.buffers:
                buffer[row] = buffer[last]
        unused = min(padding[:last])
        self._start += unused
        self._idx -= unused
        self._set_padding([each - unused for each in padding[:last]])

    def shrink(self) -> None:
        if 2 * len(self._padding) <= len(self.buffers[0]):
            self._reallocate(len(self._padding))

    def fits(self, other: "_Roomy") -> bool:
        pairs = zip(self.buffers, other.buffers, strict=True)
        return all((a.dtype, a.shape[1::2]) == (b.dtype, b.shape[1::2]) for a, b in pairs)

    def append(self, other: "_Roomy") -> None:
        count, total = len(self._padding), len(self._padding) + len(other._padding)
        longer_by = max(other._idx - self._idx, 0)
        if total > len(self.buffers[0]) or longer_by > self._start:
            self._reallocate(max(total, len(self.buffers[0])), before=longer_by)
        self._start -= longer_by
        self._idx += longer_by
        end = self._start + self._idx
        for buffer, new in zip(self.buffers, other._used(slice(total - count)), strict=True):
            # A mask does not hide a NaN that the row's last request left.
            buffer[count:total] = 0
            buffer[count:total, :, end - other._idx : end] = new
        theirs = [each + self._idx - other._idx for each in other._padding]
        self._set_padding([each + longer_by for each in self._padding] + theirs)


@functools.cache
def _roomy_class(plain: type[Any]) -> type[Any]:
    return type(plain.__name__, (_Roomy, plain), {"plain": plain})


class BatchCaches:
    """Every layer's cache. Request i lies in the row `rows[i]` of each."""

    def __init__(self, module: Any, layers: list[Any], count: int) -> None:
        """`module` is the one that defines the caches."""
        self._plain, self._single = module.BatchKVCache, module.KVCache
        self.layers, self.rows = layers, list(range(count))
        self._is_settled = False

    def settle(self) -> None:
        """Gives the plain caches room, and queues what is pending in the others."""
        if self._is_settled:
            return
        self._is_settled = True
        plain = [c for c in self.layers if type(c) is self._plain and c.keys is not None]
        mx.eval([cache.left_padding for cache in plain])
        for cache in plain:
            cache.__class__ = _roomy_class(self._plain)
            cache.take_over(cache.left_padding.tolist())
        mx.async_eval([cache.buffers for cache in plain])
        mx.async_eval([getattr(c, "state", ()) for c in self.layers if not isinstance(c, _Roomy)])

    def in_order(self) -> list[Any]:
        """For code that takes row i for request i."""
        if self.rows != sorted(self.rows):
            self._gather(self.rows)
        return self.layers

    def extract(self, request: int) -> list[Any]:
        row = self.rows[request]
        singles = [
            cache.copy_out(row, self._single()) if isinstance(cache, _Roomy) else cache.extract(row)
            for cache in self.layers
        ]
        # While they are pending, they hold the whole batch's buffers.
        mx.async_eval([getattr(single, "state", ()) for single in singles])
        return singles

    def keep(self, requests: Sequence[int]) -> None:
        kept = [self.rows[request] for request in requests]
        if not kept or len(set(kept)) < len(kept):
            self.layers = self.layers if kept else []
            return self._gather(kept)
        roomy = [cache for cache in self.layers if isinstance(cache, _Roomy)]
        sources = list(range(len(self.rows)))
        for row in sorted(set(sources) - set(kept), reverse=True):
            sources[row] = sources[-1]
            sources.pop()
            for cache in roomy:
                cache.drop(row)
            mx.async_eval([cache.buffers for cache in roomy])
        for cache in self.layers:
            if isinstance(cache, _Roomy):
                cache.shrink()
            else:
                cache.filter(sources)
        places = {source: row for row, source in enumerate(sources)}
        self.rows, self._is_settled = [places[row] for row in kept], False
        self.settle()

    def _gather(self, rows: list[int]) -> None:
        for cache in self.layers:
            cache.filter(rows)
        self.rows, self._is_settled = list(range(len(rows))), False

    def extend(self, other: "BatchCaches") -> None:
        if self.layers and other.layers:
            for ours, theirs in zip(self.layers, other.layers, strict=True):
                if isinstance(ours, _Roomy) and isinstance(theirs, _Roomy) and ours.fits(theirs):
                    ours.append(theirs)
                else:
                    ours.extend(theirs)
            mx.async_eval([cache.buffers for cache in self.layers if isinstance(cache, _Roomy)])
        self.layers = self.layers or other.layers
        self.rows += [len(self.rows) + row for row in other.rows]
        self._is_settled = False
        self.settle()
