"""mlx-lm's continuous batching, with the same results from the same few plans at any batch size."""

import contextlib
import functools
import importlib
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import mlx_like.core as mx
from mlx_like._adapters.adapter import Adapter, Function, private_stream, view_of
from mlx_like._adapters.batch_caches import BatchCaches
from mlx_like._adapters.batch_logprobs import fetch_drawn, rows_of
from mlx_like._adapters.batch_prompts import Prompts, evaluating_with
from mlx_like._adapters.batch_sampling import RecipeAdapter, sample
from mlx_like._adapters.classes import ClassAdapter, check_names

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


@functools.cache
def _side_stream(gpu: int) -> mx.Stream:
    return mx.new_stream(mx.Device(mx.gpu, gpu))


class _Generator:
    """Mixed into BatchGenerator. A running batch goes on while prompts are read."""

    __wrapped__: Any
    stream: mx.Stream
    _prompt_batch: Any
    _generation_batch: Any
    _open_timers = 0

    def __init__(self, *arguments: Any, stream: Any = None, **options: Any) -> None:
        super().__init__(*arguments, stream=stream, **options)  # type: ignore[call-arg]
        # A stream of the caller's own may be a partition, which all the work must stay in.
        device = self.stream.device
        if device.type == mx.gpu and stream in (None, mx.default_stream(device)):
            self._prompt_batch.side_stream = _side_stream(device.index)

    @property
    def prompt_cache_nbytes(self) -> Any:
        """A server with a limit asks with each request. The rows' order does not matter here."""
        batch = self._generation_batch
        if isinstance(batch, _Batch):
            batch = types.SimpleNamespace(prompt_cache=batch._caches.layers)
        return self.__wrapped__.prompt_cache_nbytes.fget(view_of(self, _generation_batch=batch))

    @contextlib.contextmanager
    def stats(self) -> Iterator[Any]:
        self._open_timers += 1
        try:
            with super().stats() as figures:  # type: ignore[misc]
                yield figures
        finally:
            self._open_timers -= 1

    def _next(self) -> Any:
        # The figures of `stats` take a prompt to be done when its call returns.
        is_running = len(self._generation_batch) > 0
        self._prompt_batch.may_return_early = is_running and not self._open_timers
        return super()._next()  # type: ignore[misc]


def _toy_model(tokens: mx.array, cache: list[Any]) -> mx.array:
    """Its logits depend on each visible key and value, and on their positions."""
    (layer,) = cache
    mask = layer.make_mask(tokens.shape[1])
    angles = (tokens + layer.offset[:, None])[:, None, :, None] * mx.arange(1.0, 13.0)
    keys, values = layer.update_and_fetch(mx.sin(angles), mx.cos(angles))
    return mx.fast.scaled_dot_product_attention(angles / 9, keys, values, scale=1, mask=mask)[:, 0]


def _sibling(module: types.ModuleType, name: str) -> Any:
    return importlib.import_module(f".{name}", module.__package__)


@dataclass(frozen=True)
class _BatchAdapter(ClassAdapter):
    def _members(self, module: Any, original: type[Any]) -> dict[str, Any]:
        check_names(_KNOWN_NAMES, original._step, original.extract_cache)
        return {
            "cache_module": _sibling(module, "models.cache"),
            "sampler_module": _sibling(module, "sample_utils"),
        }

    def _rehearse(self, module: Any, cls: type[Any]) -> list[float]:
        """What requests with every kind of sampler get, while they join and leave."""
        make = _sibling(module, "sample_utils").make_sampler
        samplers = [make(0.9, 0.8), make(), make(1.3, 0.6, 0.3, 2, 4), make(0.5, 0.9)]
        processors = [[], [lambda tokens, logits: logits * tokens[-1]], [], []]

        def start(uids: list[int], length: int) -> Any:
            cache = [_sibling(module, "models.cache").BatchKVCache(uids if len(uids) > 1 else [0])]
            _toy_model(mx.array([[uid] * length for uid in uids]), cache)
            return cls(
                *(_toy_model, uids, mx.array(uids), cache, [[1] for _ in uids]),
                *([samplers[uid] for uid in uids], None, [processors[uid] for uid in uids]),
                *([module.StopSequences() for _ in uids], [1 + uid % 3 for uid in uids]),
            )

        batch, seen = start([0, 1, 2], 3), []
        responses = batch.next()
        batch.extend(start([3], 6))
        for each in (*responses, *batch.next(), *batch.next()):
            seen += [each.uid, each.token, each.logprobs[each.token].item()]
            seen += [layer.values.sum().item() for layer in each.prompt_cache or ()]
        return seen


@dataclass(frozen=True)
class _PromptsAdapter(ClassAdapter):
    def _members(self, module: Any, original: type[Any]) -> dict[str, Any]:
        return {
            "plain_cache": _sibling(module, "models.cache").BatchKVCache,
            "join": staticmethod(module._extend_cache),
            "prompt_and_wait": evaluating_with(mx.eval, original.prompt),
            "prompt_and_return": evaluating_with(mx.async_eval, original.prompt),
        }

    def _rehearse(self, module: Any, cls: type[Any]) -> list[float]:
        """The caches of prompts that end with all the earlier ones, and before some."""

        def start(*uids: int) -> Any:
            caches = [[_sibling(module, "models.cache").KVCache()] for _ in uids]
            each: Any = [None] * len(uids)
            return cls(_toy_model, [*uids], caches, samplers=each, logits_processors=each[:])

        batch, seen = start(0, 1), []
        for added, finished in ((2, 3), [0, 1]), ((4,), [1]), ((), [0, 1]):
            batch.prompt([[uid] * (2 + uid % 2) for uid in batch.uids])
            if added:
                batch.extend(start(*added))
            part = batch.split(finished)
            for row, uid in enumerate(part.uids):
                seen += [uid, *(layer.values.sum().item() for layer in part.extract_cache(row))]
        return seen


@dataclass(frozen=True)
class _GeneratorAdapter(ClassAdapter):
    def _members(self, module: Any, original: type[Any]) -> dict[str, Any]:
        known = "_generation_batch _prompt_batch _unprocessed_sequences nbytes prompt_cache sum"
        check_names(known, original.prompt_cache_nbytes.fget)
        return {}

    def _rehearse(self, module: Any, cls: type[Any]) -> list[float]:
        """The tokens of requests that wait for each other."""
        caches = [[_sibling(module, "models.cache").KVCache()] for _ in range(3)]
        generator = cls(_toy_model, prefill_batch_size=1, stream=private_stream())
        generator.insert([[1, 2, 3], [4, 5], [6, 7]], [3, 1, 1], caches)
        return [each.token for step in iter(generator.next_generated, []) for each in step]


_SETTINGS = "temp top_p min_p min_tokens_to_keep top_k xtc_probability xtc_threshold"

ADAPTERS: dict[str, list[Adapter]] = {
    "mlx_lm.sample_utils": [
        RecipeAdapter("make_sampler", (*_SETTINGS.split(), "xtc_special_tokens"))
    ],
    "mlx_lm.generate": [
        _BatchAdapter("GenerationBatch", _Batch),
        _PromptsAdapter("PromptProcessingBatch", Prompts),
        _GeneratorAdapter("BatchGenerator", _Generator),
    ],
}
