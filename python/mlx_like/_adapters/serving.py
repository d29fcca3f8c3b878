"""mlx-lm's continuous batching, with the same results from the same few plans at any batch size."""

import contextlib
import functools
import importlib
import inspect
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import mlx_like.core as mx
from mlx_like._adapters.adapter import Adapter, Function, private_stream, view_of
from mlx_like._adapters.batch_caches import BatchCaches
from mlx_like._adapters.batch_logprobs import fetch_drawn, rows_of
from mlx_like._adapters.batch_sampling import RecipeAdapter, sample

# All that the replaced methods may name. With more, they do something that ours do not.
_KNOWN_NAMES = """
    _current_logprobs _current_tokens _next_logprobs _next_tokens _token_context all any append
    async_eval concatenate enumerate eval extract fallback_sampler len list logits_processors
    logsumexp model mx prompt_cache range samplers tokens tolist uids update_and_fetch zip
"""


class _Batch:
    """Mixed into GenerationBatch. It queues the model alone, and then each thing that varies."""

    cache_module: Any
    sampler_module: Any
    # The original's.
    uids: list[int]
    tokens: list[list[int]]
    model: Function
    samplers: Sequence[Function | None] | None
    fallback_sampler: Function
    logits_processors: Sequence[Sequence[Function] | None]
    _token_context: list[Any]
    _next_tokens: Any
    _next_logprobs: list[Any]
    _caches: BatchCaches

    @property
    def prompt_cache(self) -> list[Any]:
        return self._caches.lend()

    @prompt_cache.setter
    def prompt_cache(self, layers: list[Any]) -> None:
        # Only the constructor gives its caches away.
        rows = None if hasattr(self, "_caches") else list(range(len(self.uids)))
        self._caches = BatchCaches(self.cache_module, layers, rows)

    @contextlib.contextmanager
    def _without_caches(self) -> Iterator[BatchCaches]:
        caches, self.prompt_cache = self._caches, []
        try:
            yield caches
        finally:
            self._caches = caches

    def extract_cache(self, idx: int) -> list[Any]:
        return self._caches.extract(idx)

    def filter(self, keep: list[int]) -> None:
        with self._without_caches() as caches:
            super().filter(keep)  # type: ignore[misc]
        mx.async_eval(self._next_tokens)
        caches.keep(keep)

    def extend(self, batch: "_Batch") -> None:
        with self._without_caches() as ours, batch._without_caches() as theirs:
            super().extend(batch)  # type: ignore[misc]
        mx.async_eval(self._next_tokens)
        ours.extend(theirs)

    def _logits(self, inputs: mx.array) -> mx.array:
        self._caches.settle()
        rows = self._caches.rows or list(range(len(inputs)))
        by_row = inputs[mx.array(sorted(range(len(rows)), key=rows.__getitem__))].astype(mx.uint32)
        mx.async_eval(by_row)
        logits: mx.array = self.model(by_row[:, None], cache=self._caches.layers)[:, -1]
        mx.async_eval(logits)
        return logits[mx.array(rows)]

    def _processed(self, logits: mx.array, inputs: mx.array) -> mx.array:
        if not any(self.logits_processors):
            return logits
        mx.async_eval(logits)
        # Processors that every row has may change the width, or narrow the dtype.
        is_new, merged = all(self.logits_processors), mx.array(logits)
        for i, processors in enumerate(self.logits_processors):
            if not processors:
                continue
            context, row = (
                self._token_context[i].update_and_fetch(inputs[i : i + 1]),
                logits[i : i + 1],
            )
            for process in processors:
                row = process(context, row)
            if is_new and i == 0:
                merged = mx.zeros((len(logits), row.shape[-1]), row.dtype)
            merged = merged.astype(mx.result_type(merged, row))
            merged[i : i + 1] = row
            mx.async_eval(merged, context)
        return merged

    def _step(self) -> tuple[list[int], list[mx.array]]:
        self._current_tokens, self._current_logprobs = self._next_tokens, self._next_logprobs
        inputs = self._next_tokens
        logits = self._processed(self._logits(inputs), inputs)
        logprobs = logits - mx.logsumexp(logits, axis=-1, keepdims=True)
        mx.async_eval(logprobs)
        given = self.samplers or [None]
        samplers = [self.fallback_sampler if each is None else each for each in given]
        self._next_tokens = sample(self.sampler_module, samplers, logprobs)
        self._next_logprobs = rows_of(logprobs, self._next_tokens)

        tokens: list[int] = inputs.tolist()
        for history, token in zip(self.tokens, tokens, strict=True):
            history.append(token)
        fetch_drawn(self._current_logprobs)
        return tokens, self._current_logprobs


def _names_in(code: types.CodeType) -> set[str]:
    inner = (_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)


def _toy_model(tokens: mx.array, cache: list[Any]) -> mx.array:
    """Its logits depend on each visible key and value, and on their positions."""
    (layer,) = cache
    mask = layer.make_mask(tokens.shape[1])
    angles = (tokens + layer.offset[:, None])[:, None, :, None] * mx.arange(1.0, 13.0)
    keys, values = layer.update_and_fetch(mx.sin(angles), mx.cos(angles))
    return mx.fast.scaled_dot_product_attention(angles / 9, keys, values, scale=1, mask=mask)[:, 0]


def _rehearse(module: Any, batch_class: type[Any]) -> list[Any]:
    """What requests with every kind of sampler get, while they join and leave."""
    make = batch_class.sampler_module.make_sampler
    samplers = [make(0.9, 0.8), make(), make(1.3, 0.6, 0.3, 2, 4), make(0.5, 0.9)]
    processors = [[], [lambda tokens, logits: logits * tokens[-1]], [], []]

    def start(cls: type[Any], uids: list[int], length: int) -> Any:
        cache = [batch_class.cache_module.BatchKVCache(uids if len(uids) > 1 else [0])]
        _toy_model(mx.array([[uid] * length for uid in uids]), cache)
        return cls(
            *(_toy_model, uids, mx.array(uids), cache, [[1] for _ in uids]),
            *([samplers[uid] for uid in uids], None, [processors[uid] for uid in uids]),
            *([module.StopSequences() for _ in uids], [1 + uid % 3 for uid in uids]),
        )

    def run(cls: type[Any]) -> list[float]:
        mx.random.seed(0)
        batch, seen = start(cls, [0, 1, 2], 3), []
        responses = batch.next()
        batch.extend(start(cls, [3], 6))
        for each in (*responses, *batch.next(), *batch.next()):
            seen += [each.uid, each.token, each.logprobs[each.token].item()]
            seen += [layer.values.sum().item() for layer in each.prompt_cache or ()]
        return seen

    return [mx.array(run(cls)) for cls in (batch_class, module.GenerationBatch)]


@dataclass(frozen=True)
class _BatchAdapter(Adapter):
    def _replace(self, module: types.ModuleType, original: type[Any]) -> type[Any]:
        names = _names_in(original._step.__code__) | _names_in(original.extract_cache.__code__)
        if unknown := names - set(_KNOWN_NAMES.split()):
            raise ValueError(f"Its step also uses {', '.join(sorted(unknown))}.")
        for name in ("_step", "extend", "extract_cache", "filter"):
            ours, theirs = (inspect.signature(getattr(each, name)) for each in (_Batch, original))
            if list(ours.parameters) != list(theirs.parameters):
                raise ValueError(f"{name} takes {theirs}.")
        members = {
            "cache_module": importlib.import_module(".models.cache", module.__package__),
            "sampler_module": importlib.import_module(".sample_utils", module.__package__),
            "__module__": module.__name__,
            "__wrapped__": original,
        }
        adapted = type(original.__name__, (_Batch, original), members)
        state = mx.random.state[0]
        try:
            with mx.stream(private_stream()):
                found, expected = _rehearse(module, adapted)
                if found.shape != expected.shape or not mx.allclose(found, expected, atol=1e-4):
                    raise ValueError("A small batch gets other results.")
        finally:
            mx.random.state[0] = state
        return adapted


@dataclass(frozen=True)
class _IdleFilterAdapter(Adapter):
    """Prompts that end together are filtered to all their rows: a copy and a wait a layer."""

    def _replace(self, module: types.ModuleType, original: Function) -> Function:
        if list(inspect.signature(original).parameters) != ["self", "keep"]:
            raise ValueError(f"It takes {inspect.signature(original)}.")

        @functools.wraps(original)
        def adapted(self: Any, keep: list[int]) -> None:
            if not keep or list(keep) != list(range(len(self))):
                original(self, keep)

        return adapted


@dataclass(frozen=True)
class _SizeAdapter(Adapter):
    """A server with a limit on its caches asks for their size with each request, in any order."""

    def _replace(self, module: types.ModuleType, original: Any) -> property:
        known = "_generation_batch _prompt_batch _unprocessed_sequences nbytes prompt_cache sum"
        if unknown := _names_in(original.fget.__code__) - set(known.split()):
            raise ValueError(f"It also uses {', '.join(sorted(unknown))}.")

        def adapted(self: Any) -> Any:
            if isinstance(batch := self._generation_batch, _Batch):
                unlent = types.SimpleNamespace(prompt_cache=batch._caches.layers)
                return original.fget(view_of(self, _generation_batch=unlent))
            return original.fget(self)

        return property(adapted)


def _clear_large_cache() -> None:
    if 8 * mx.get_cache_memory() > mx.get_memory_limit():
        mx.clear_cache()


@dataclass(frozen=True)
class _ClearingAdapter(Adapter):
    """After each prompt, the driver would get back the very blocks that the next one needs."""

    def _replace(self, module: types.ModuleType, original: Any) -> Function:
        if "clear_cache" not in original.__code__.co_names or original.__closure__:
            raise ValueError("It does not clear the cache itself.")
        names = vars(module) | {"mx": view_of(mx, clear_cache=_clear_large_cache)}
        adapted = types.FunctionType(original.__code__, names, None, original.__defaults__)
        adapted.__kwdefaults__ = original.__kwdefaults__
        return functools.update_wrapper(adapted, original)


_SETTINGS = "temp top_p min_p min_tokens_to_keep top_k xtc_probability xtc_threshold"

ADAPTERS: dict[str, list[Adapter]] = {
    "mlx_lm.sample_utils": [
        RecipeAdapter("make_sampler", (*_SETTINGS.split(), "xtc_special_tokens"))
    ],
    "mlx_lm.generate": [
        _BatchAdapter("GenerationBatch"),
        _SizeAdapter("BatchGenerator.prompt_cache_nbytes"),
        _IdleFilterAdapter("PromptProcessingBatch.filter"),
        _ClearingAdapter("PromptProcessingBatch.prompt"),
    ],
}
