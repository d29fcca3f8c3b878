"""The caches of a batch whose requests come and go, in which only their own rows move.

Each change is queued at once, so that the graph of the model's next step never includes it.
"""

import functools
from typing import Any

import mlx_like.core as mx

# Buffers have a multiple of this many positions, so that the pool can reuse their blocks.
_STEP = 256


def _with_room(used: mx.array, rows: int, before: int, after: int, step: int = _STEP) -> mx.array:
    count, heads, length, width = used.shape
    positions = -(-(before + length + after) // step) * step
    buffer = mx.zeros((rows, heads, positions, width), used.dtype)
    buffer[:count, :, before : before + length] = used
    return buffer


@functools.lru_cache(maxsize=4)
def _array_of(numbers: tuple[int, ...]) -> mx.array:
    return mx.array(numbers, mx.int32)


def shared_array(numbers: list[int]) -> mx.array:
    """Its memory is the same for all the layers, so that it is uploaded once."""
    return mx.array(_array_of(tuple(numbers)))


def _plain_member(name: str) -> property:
    """Even a reader may write to the array that it gets."""
    return property(
        lambda cache: getattr(cache.give_back(), name),
        lambda cache, value: setattr(cache.give_back(), name, value),
    )


class _Roomy:
    """Mixed into mlx-lm's BatchKVCache, whose keys and values become windows on larger buffers.

    Touching either makes it the plain class again, so every inherited method stays right.
    """

    plain: type[Any]
    # The keys and the values, as (row, head, position, feature). The windows begin at `_start`.
    buffers: list[mx.array]
    _start: int
    _idx: int
    _padding: list[int]
    left_padding: mx.array

    def take_over(self, padding: list[int]) -> None:
        self.buffers = [mx.contiguous(vars(self).pop(name)) for name in ("keys", "values")]
        self._start = 0
        self._set_padding(padding)

    def give_back(self) -> Any:
        """Becomes the plain class."""
        count, start = len(self._padding), self._start
        keys, values = (buffer[:count, :, start:] for buffer in self.buffers)
        del self.buffers, self._start, self._padding
        self.__class__ = self.plain
        vars(self).update(keys=keys, values=values)
        return self

    keys = _plain_member("keys")
    values = _plain_member("values")

    def empty(self) -> bool:
        return False

    def keys_and_values(self) -> tuple[mx.array, ...]:
        return tuple(self._used(slice(len(self._padding))))

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers)

    def _set_padding(self, padding: list[int]) -> None:
        self._padding, self.left_padding = padding, shared_array(padding)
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
        return self.keys_and_values()

    def copy_out(self, row: int, single: Any) -> Any:
        used = self._used(slice(row, row + 1), self._padding[row])
        single.offset = length = used[0].shape[2]
        # Few sizes let the pool reuse blocks, but a limit on `nbytes` does not see the spare room.
        step = min(1 << max(length.bit_length() - 3, 0), _STEP)
        # With no room at all, the copy would be a view that keeps the whole batch alive.
        copies = (_with_room(part, 1, 0, 1, step) for part in used)
        single.keys, single.values = (part[:, :, :length] for part in copies)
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
    """Every layer's cache. Request i lies in the row `rows[i]` of each.

    Caches that other code has seen have no `rows`: they stay plain and in order to their end.
    """

    def __init__(self, module: Any, layers: list[Any], rows: list[int] | None) -> None:
        """`module` is the one that defines the caches."""
        self._plain, self._single = module.BatchKVCache, module.KVCache
        self.layers, self.rows = layers, rows if layers else None
        self._is_settled = False

    def settle(self) -> None:
        """Gives the plain caches room, and queues what is pending in the others."""
        if self._is_settled:
            return
        self._is_settled = True
        own = self.layers if self.rows else []
        plain = [c for c in own if type(c) is self._plain and c.keys is not None]
        mx.eval([cache.left_padding for cache in plain])
        for cache in plain:
            cache.__class__ = _roomy_class(self._plain)
            cache.take_over(cache.left_padding.tolist())
        mx.async_eval([cache.buffers for cache in plain])
        mx.async_eval([getattr(c, "state", ()) for c in self.layers if not isinstance(c, _Roomy)])

    def lend(self) -> list[Any]:
        """For code that takes row i for request i, and may keep or change the caches."""
        rows, self.rows = self.rows, None
        if rows:
            self._is_settled = False
            for cache in self.layers:
                if isinstance(cache, _Roomy):
                    cache.give_back()
                if rows != sorted(rows):
                    cache.filter(rows)
        return self.layers

    def extract(self, request: int) -> list[Any]:
        row = self.rows[request] if self.rows else request
        singles = [
            cache.copy_out(row, self._single()) if isinstance(cache, _Roomy) else cache.extract(row)
            for cache in self.layers
        ]
        # While they are pending, they hold the whole batch's buffers.
        mx.async_eval([getattr(single, "state", ()) for single in singles])
        return singles

    def keep(self, requests: list[int]) -> None:
        if not requests:
            self.layers.clear()
            self.rows = None
        elif self.rows and len(kept := [self.rows[each] for each in requests]) == len(set(kept)):
            self.rows = self._drop_others(kept, len(self.rows))
        else:
            for cache in self.lend():
                cache.filter(requests)
        self._is_settled = False
        self.settle()

    def _drop_others(self, kept: list[int], count: int) -> list[int]:
        """Gives the rows to which the kept ones move."""
        # Filtering would cut the padding that all rows share, but only in the plain layers.
        if len(kept) == count:
            return kept
        roomy = [cache for cache in self.layers if isinstance(cache, _Roomy)]
        sources = list(range(count))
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
        return [places[row] for row in kept]

    def extend(self, other: "BatchCaches") -> None:
        if not self.layers:
            self.layers, self.rows = other.layers, other.rows and other.rows[:]
        elif self.rows and other.rows:
            for ours, theirs in zip(self.layers, other.layers, strict=True):
                if isinstance(ours, _Roomy) and isinstance(theirs, _Roomy) and ours.fits(theirs):
                    ours.append(theirs)
                else:
                    ours.extend(theirs)
            mx.async_eval([cache.buffers for cache in self.layers if isinstance(cache, _Roomy)])
            self.rows += [len(self.rows) + row for row in other.rows]
        elif other.layers:
            for ours, theirs in zip(self.lend(), other.lend(), strict=True):
                ours.extend(theirs)
        self._is_settled = False
        self.settle()
