"""What zoo.py times, written for whichever library `import mlx` gives."""

import dataclasses
import functools
import importlib
import math
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

from benchmarks.models.published import LORA, Published, Weights

mx, nn, optimizers, utils = (
    importlib.import_module(f"mlx.{name}") for name in ("core", "nn", "optimizers", "utils")
)
generate, caches, sampling, trainer, tuner = (
    importlib.import_module(f"mlx_lm.{name}")
    for name in ("generate", "models.cache", "sample_utils", "tuner.trainer", "tuner.utils")
)
Array = Any
IS_OURS = hasattr(mx, "counters")
CONTEXT, LONG_CONTEXT, PREFILL, BATCH = 520, 16400, 2048, 32


@dataclasses.dataclass
class Figures:
    seconds: float
    remark: str = ""
    # For the floor.
    moved: float = 0
    operations: float = 0


class Model:
    """With random weights."""

    def __init__(self, published: Published) -> None:
        family = importlib.import_module(f"mlx_lm.models.{published.config['model_type']}")
        mx.random.seed(0)
        self.published = published
        self.module = family.Model(family.ModelArgs.from_dict(published.config))
        self.module.set_dtype(mx.bfloat16)
        self.module.eval()
        self.elements = self._sum(lambda weight: weight.size, left_out=("embed", "lm_head"))
        if published.quantization:
            nn.quantize(self.module, **published.quantization)
        weights = dict(utils.tree_flatten(self.module.parameters()))
        # One at a time, so that the unpacked weights never all exist.
        for weight in weights.values():
            mx.eval(weight)
        mx.clear_cache()
        has_head = any("lm_head" in name for name in weights)
        self.bytes = self._sum(lambda weight: weight.nbytes, ("embed",) if has_head else ())

    def _sum(self, size: Callable[[Array], int], left_out: tuple[str, ...]) -> Weights:
        totals = [0, 0]
        for name, weight in utils.tree_flatten(self.module.parameters()):
            if not any(word in name for word in left_out):
                totals["switch_mlp" in name or ".experts." in name] += size(weight)
        return Weights(totals[0], totals[1], self.published.chosen_share())

    def new_cache(self) -> Any:
        return caches.make_prompt_cache(self.module)

    def following(self, tokens: Array, cache: Any) -> Array:
        return self.module(tokens, cache=cache)[:, -1:].argmax(-1)


def random_tokens(*shape: int) -> Array:
    tokens = mx.random.randint(0, 50000, shape, key=mx.random.key(sum(shape)))
    mx.eval(tokens)
    return tokens


def each_of(count: int, call: Callable[[], object]) -> Figures:
    before, start = mx.counters() if IS_OURS else {}, time.perf_counter()
    for _ in range(count):
        call()
    figures = Figures((time.perf_counter() - start) / count)
    if IS_OURS:
        kernels, misses, compiled = (
            mx.counters()[name] - before[name]
            for name in ("kernels", "plan_misses", "compilations")
        )
        figures.remark = (
            f"{kernels / count:.0f} kernels, in all {misses} misses, {compiled} compiled"
        )
    return figures


def check_likeliest(model: Model, prompt: Array, tokens: list[int]) -> None:
    """Rounding can send a token to another expert, so only most must agree with one whole pass."""
    text = mx.concatenate([prompt, mx.array(tokens[:-1], prompt.dtype)])
    logits = model.module(text[None])[0, len(prompt) - 1 :].astype(mx.float32)
    gaps = (logits.max(-1) - logits[mx.arange(len(tokens)), mx.array(tokens)]) / logits.std(-1)
    if not statistics.median(gaps.tolist()) < 0.25:
        raise AssertionError(f"The tokens are not the likeliest, by these deviations: {gaps}")


def decode(model: Model, context: int = CONTEXT, **options: Any) -> Figures:
    prompt, cache, tokens = random_tokens(context), model.new_cache(), list[int]()
    steps = generate.generate_step(prompt, model.module, prompt_cache=cache, **options)

    def step() -> None:
        tokens.append(next(steps)[0])

    each_of(25, step)
    figures = each_of(96, step)
    if context == CONTEXT and not options:
        check_likeliest(model, prompt, tokens)
    figures.moved = model.bytes.read_by(1)
    if context == LONG_CONTEXT:
        figures.moved += sum(layer.nbytes for layer in cache)
    return figures


def device(model: Model) -> Figures | None:
    """Tokens are queued behind an event, which MLX does not have."""
    if not IS_OURS:
        return None
    cache, token, queued, times = model.new_cache(), random_tokens(1, CONTEXT), 32, []
    for _ in range(4):
        gate = mx.Event()
        gate.wait()
        try:
            for _ in range(queued):
                token = model.following(token, cache)
                mx.async_eval(token)
        finally:
            gate.signal()
        times.append(each_of(1, functools.partial(mx.eval, token)).seconds / queued)
    return Figures(min(times), moved=model.bytes.read_by(1))


def host(model: Model) -> Figures:
    cache, token, rounds = model.new_cache(), random_tokens(1, 40), []
    for _ in range(24):
        start = time.perf_counter()
        token = model.following(token, cache)
        built = time.perf_counter()
        mx.async_eval(token)
        rounds.append((built - start, time.perf_counter() - start))
        mx.eval(token)
    building, both = map(statistics.median, zip(*rounds, strict=True))
    return Figures(both, f"{building / both:.0%} of it building")


def prefill(model: Model, lengths: tuple[int, ...] = (PREFILL, PREFILL)) -> Figures:
    def fill(length: int) -> Figures:
        prompt, cache = random_tokens(1, length), model.new_cache()

        def run() -> None:
            model.module(prompt, cache=cache)
            mx.eval([layer.state for layer in cache])

        return each_of(1, run)

    fill(PREFILL)
    figures = min(map(fill, lengths), key=lambda figures: figures.seconds)
    # The cache needs next to nothing of the last layer.
    share = 1 - 1 / model.published.config["num_hidden_layers"]
    figures.moved = share * model.bytes.read_by(lengths[0])
    figures.operations = share * 2 * lengths[0] * model.elements.read_by(1)
    return figures


def new_prompts(model: Model) -> Figures:
    """Compilations count only with an empty kernel cache, and before the other parts."""
    lengths = random.Random(0).sample(range(16, PREFILL), 55)
    prompts = iter([random_tokens(length) for length in lengths])

    def first_token() -> None:
        next(generate.generate_step(next(prompts), model.module))

    each_of(5, first_token)
    figures = each_of(50, first_token)
    figures.moved = 2 * model.bytes.read_by(1)
    figures.operations = 2 * statistics.mean(lengths[5:]) * model.elements.read_by(1)
    return figures


def batch(model: Model) -> Figures:
    draw, generator = random.Random(0), generate.BatchGenerator(model.module, max_tokens=400)
    generator.insert([random_tokens(draw.randrange(100, 300)).tolist() for _ in range(BATCH)])
    while len(generator.next_generated()) < BATCH:
        pass
    each_of(12, generator.next_generated)
    figures = each_of(40, generator.next_generated)
    figures.moved = model.bytes.read_by(BATCH)
    return figures


def serve(model: Model) -> Figures:
    def answer(requests: int) -> Figures:
        draw, generator = random.Random(requests), generate.BatchGenerator(model.module)
        generator.insert(
            [random_tokens(draw.randrange(64, 320)).tolist() for _ in range(requests)],
            [draw.randrange(64, 192) for _ in range(requests)],
            samplers=[sampling.make_sampler(temp=0.7, top_p=0.95) for _ in range(requests)],
        )
        # A request's last response holds the whole batch's cache, so none is kept.
        counts = list[int]()
        whole = each_of(1, lambda: counts.extend(map(len, iter(generator.next_generated, []))))
        seconds = whole.seconds / sum(counts)
        remark = ", ".join(filter(None, (f"{1 / seconds:,.0f} tokens/s", whole.remark)))
        return Figures(seconds, remark, model.bytes.read_by(BATCH) / BATCH)

    answer(48)
    return answer(96)


class FineTuning:
    """Puts adapters on every layer of the model, and steps as mlx-lm's trainer does."""

    def __init__(self, model: Model) -> None:
        self.module, self.optimizer = model.module, optimizers.Adam(LORA.rate)
        self.module.freeze()
        settings = {"rank": LORA.rank, "scale": LORA.scale, "dropout": 0}
        tuner.linear_to_lora_layers(self.module, len(self.module.layers), settings)
        self.module.train()
        self.state = [self.module.state, self.optimizer.state, mx.random.state]
        self.compiled = mx.compile(self._update, inputs=self.state, outputs=self.state)
        # The frozen weights take a product forwards, and one backwards.
        self.operations = 4 * LORA.sequences * LORA.length * model.elements.read_by(1)

    def _update(self, text: Array, lengths: Array) -> Array:
        (loss, _), gradients = nn.value_and_grad(self.module, trainer.default_loss)(
            self.module, text, lengths
        )
        self.optimizer.update(self.module, gradients)
        return loss

    def steps(self, lengths: list[int]) -> Figures:
        """The time is that for as many tokens as a usual step has."""
        texts, losses = [random_tokens(LORA.sequences, n + 1) for n in lengths], list[float]()

        def step() -> None:
            text = texts[len(losses)]
            loss = self.compiled(text, mx.array([[0, text.shape[1] - 1]] * len(text)))
            mx.eval(loss, self.state)
            losses.append(loss.item())

        figures = each_of(len(lengths), step)
        if not all(map(math.isfinite, losses)):
            raise AssertionError(f"The losses are not finite: {losses}")
        figures.seconds *= LORA.length / statistics.mean(lengths)
        figures.operations = self.operations
        return figures


fine_tuning = functools.cache(FineTuning)


def lora(model: Model) -> Figures:
    fine_tuning(model).steps([LORA.length] * 3)
    return fine_tuning(model).steps([LORA.length] * 4)


def lora_under_a_limit(model: Model, limit: int = 10**10) -> Figures | None:
    """MLX's limit is only a guideline."""
    if not IS_OURS:
        return None
    earlier, before = mx.set_memory_limit(limit), mx.counters()["bytes_spilled"]
    try:
        figures = lora(model)
    finally:
        mx.set_memory_limit(earlier)
    figures.remark += f", {(mx.counters()['bytes_spilled'] - before) / 1e9:.1f} GB spilled"
    return figures


def lora_at_new_lengths(model: Model) -> Figures:
    """The trainer pads each batch to a multiple of 32 tokens."""
    lengths = [n for n in range(LORA.length // 2, LORA.length * 3 // 2 + 1, 32) if n != LORA.length]
    random.Random(0).shuffle(lengths)
    fine_tuning(model).steps(lengths[:4])
    return fine_tuning(model).steps(lengths[4:])


PARTS: dict[str, Callable[[Model], Figures | None]] = {
    "decode": decode,
    "device": device,
    "prefill": prefill,
    "batch": batch,
    "host": host,
    "new-length": functools.partial(prefill, lengths=(1901, 1903)),
    "new-prompts": new_prompts,
    "sample": lambda model: decode(
        model, sampler=sampling.make_sampler(temp=0.7, top_p=0.95, top_k=40)
    ),
    "serve": serve,
    "long": functools.partial(decode, context=LONG_CONTEXT),
    "long-8-bit": functools.partial(decode, context=LONG_CONTEXT, kv_bits=8, quantized_kv_start=0),
    "lora": lora,
    "lora-limit": lora_under_a_limit,
    "lora-new-length": lora_at_new_lengths,
}


def measure(published: Published, parts: list[str]) -> dict[str, dict[str, Any]]:
    model, results = Model(published), {}
    for part in parts:
        mx.reset_peak_memory()
        if figures := PARTS[part](model):
            peak = f"peak {mx.get_peak_memory() / 1e9:.1f} GB"
            figures.remark = ", ".join(filter(None, (figures.remark, peak)))
            results[part] = dataclasses.asdict(figures)
    return results
