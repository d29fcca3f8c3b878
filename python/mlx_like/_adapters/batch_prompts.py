"""Prompts that come and go beside a running batch, with no copy of their caches and no wait."""

import types
from typing import Any

import mlx_like.core as mx
from mlx_like._adapters.adapter import Function, view_of
from mlx_like._adapters.batch_caches import shared_array


def _clear_large_cache() -> None:
    """After each prompt, the driver would get back the very blocks that the next one needs."""
    if 8 * mx.get_cache_memory() > mx.get_memory_limit():
        mx.clear_cache()


def evaluating_with(evaluate: Function, function: Any) -> Function:
    """A copy of the function that calls `evaluate` for `mx.eval`."""
    if not {"eval", "clear_cache"} <= set(function.__code__.co_names) or function.__closure__:
        raise ValueError(f"{function.__name__} does not evaluate and clear the cache itself.")
    core = view_of(mx, eval=evaluate, clear_cache=_clear_large_cache)
    return types.FunctionType(function.__code__, function.__globals__ | {"mx": core})


def _set_padding(cache: Any, padding: list[int]) -> None:
    cache.left_padding = shared_array(padding)
    cache.offset = shared_array([cache._idx - each for each in padding])


class Prompts:
    """Mixed into PromptProcessingBatch. Caches are joined only once they are needed together.

    The generator adds the new prompts just before it splits off the finished ones.
    """

    plain_cache: type[Any]
    join: Function
    prompt_and_wait: Function
    prompt_and_return: Function
    may_return_early = False
    side_stream: mx.Stream | None = None
    uids: list[int]
    # Each layer's cache for the earlier rows, and for the last `_added_rows`.
    _earlier: list[Any]
    _added: list[Any]
    _added_rows: int

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        for cache, padding in self._known_paddings():
            _set_padding(cache, padding)

    @property
    def prompt_cache(self) -> list[Any]:
        if self._added_rows:
            self.prompt_cache = self.join(self._earlier, self._added)
        return self._earlier

    @prompt_cache.setter
    def prompt_cache(self, layers: list[Any]) -> None:
        self._earlier, self._added, self._added_rows = layers, [], 0

    def extend(self, batch: "Prompts") -> None:
        earlier, self.prompt_cache = self.prompt_cache, []
        super().extend(batch)  # type: ignore[misc]
        self._earlier, self._added, self._added_rows = earlier, self._earlier, len(batch.uids)

    def split(self, indices: list[int]) -> Any:
        if sorted(indices) != list(range(len(self.uids) - self._added_rows)):
            return super().split(indices)  # type: ignore[misc]
        earlier, added, self.prompt_cache = self._earlier, self._added, []
        finished = super().split(indices)  # type: ignore[misc]
        finished.prompt_cache, self.prompt_cache = earlier, added
        return finished

    def prompt(self, tokens: list[list[int]]) -> None:
        earlier = self._known_paddings()
        if not self.may_return_early:
            self.prompt_and_wait(tokens)
        elif tokens and self.side_stream is not None:
            # Nothing else waits for it, so the pieces of a long prompt would pile up.
            mx.synchronize(self.side_stream)
            with mx.stream(self.side_stream):
                self.prompt_and_return(tokens)
        else:
            self.prompt_and_return(tokens)
        # Reading the new padding back would wait for the whole prompt.
        longest = max(map(len, tokens), default=0)
        for cache, padding in earlier:
            rows = zip(padding, tokens, strict=True)
            _set_padding(cache, [each + longest - len(row) for each, row in rows])

    def _known_paddings(self) -> list[tuple[Any, list[int]]]:
        plain = (cache for cache in self.prompt_cache if type(cache) is self.plain_cache)
        return [(c, c.left_padding.tolist()) for c in plain if c.left_padding.is_ready()]
