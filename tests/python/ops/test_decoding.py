"""Attention for few queries: packed caches, wide and latent heads, and masks that hide much."""

import dataclasses

import mlx_like.core as mx
import numpy as np
import pytest
from test_attention import LOWEST, Problem, attention

from conftest import needs_cuda


@dataclasses.dataclass
class Decoding(Problem):
    key_bits: int = 0
    value_bits: int = 0
    group_size: int = 64
    latent: bool = False

    def stored(self, rows, bits):
        """The rows as the program sees them, and their exact values."""
        if not bits:
            return rows, rows
        packing = {"group_size": self.group_size, "bits": bits}
        cache = mx.quantize(mx.concatenate([rows, rows[:, :, :5]], axis=2), **packing)
        mx.eval(cache)
        codes, scales, biases = (part[:, :, :-5] for part in cache)
        exact = mx.dequantize(codes, scales.astype(mx.float32), biases, **packing)
        return mx.dequantize(codes, scales, biases, **packing), exact

    def compare(self):
        q, k, v = self.draw()
        k, exact_k = self.stored(k, self.key_bits)
        v, exact_v = (k, exact_k) if self.latent else self.stored(v, self.value_bits)
        self.check(self.attend(q, k, v), self.expected(q, exact_k, exact_v))


def packed(*extents, bits, **options):
    return Decoding(*extents, key_bits=bits, value_bits=bits, **options)


PACKED = [
    packed(1, 4500, bits=8, heads=8, key_heads=2, width=128, sinks=True),
    packed(1, 300, bits=4, heads=12, key_heads=4, batch=9, width=128, mask="padding"),
    packed(3, 200, bits=4, heads=7, group_size=32, mask="causal", window=50, dtype="float16"),
    packed(2, 70, bits=8, width=256, value_width=128, group_size=128, mask="bias"),
    packed(1, 90, bits=4, width=96, group_size=32),
    packed(1, 100, bits=8, width=512, heads=4),
    Decoding(1, 77, key_bits=6, value_bits=2),
    Decoding(1, 77, width=128, key_bits=5, value_bits=3, dtype="float16"),
    Decoding(1, 50, width=40, value_width=64, value_bits=8),
    packed(1, 600, bits=8, width=128, heads=5, dtype="float32"),
    Decoding(2, 45, width=128, key_bits=4, value_bits=3, dtype="float32", mask="bool"),
    # These two are unpacked first.
    packed(1, 50, bits=3, width=32, group_size=32),
    packed(70, 90, bits=8, mask="causal"),
]
WIDE = [
    Decoding(1, 1500, heads=8, key_heads=2, width=512, sinks=True),
    Decoding(3, 100, heads=7, width=264, value_width=400, mask="causal", dtype="float16"),
    Decoding(1, 700, heads=20, batch=2, width=512, latent=True, mask="bias"),
    Decoding(1, 130, heads=16, batch=70, width=512, latent=True, mask="padding"),
    Decoding(2, 90, heads=3, width=72, latent=True),
    Decoding(1, 300, heads=3, width=512, latent=True, dtype="float32"),
]


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("problem", PACKED + WIDE, ids=str, indirect=True)
def test_decoding_equals_its_definition(problem):
    problem.compare()


@dataclasses.dataclass
class Stretches(Decoding):
    """Each example has a mask of another pattern. The last head of the last sees no key."""

    def draw_mask(self):
        keys = np.arange(self.key_count)
        own = np.arange(self.key_count - self.length, self.key_count)[:, None]
        third = self.key_count // 3
        patterns = [
            (keys >= 2 * third) & (keys <= own),
            (keys < third) | (keys == own),
            (own - 40 < keys) & (keys <= own),
            (keys == third + 1) & (own > 0),
            (keys // 48 % 5 == own % 5),
            (keys > third) & (own > 0),
        ]
        keeps = np.stack([patterns[i % len(patterns)] for i in range(self.batch)])[:, None]
        if self.mask != "shared":
            keeps = keeps.repeat(self.heads, 1)
            keeps[:, 1, :, third // 2] = True
        keeps[-1, -1] = False
        return mx.array(np.where(keeps, 0, LOWEST) if self.mask == "lowest" else keeps)


HIDING = [
    Stretches(1, 4300, heads=24, key_heads=12, batch=7, width=8, mask="shared"),
    Stretches(1, 9000, heads=4, batch=7, width=16, mask="by_head", sinks=True),
    Stretches(3, 700, heads=12, key_heads=4, batch=13, width=16, mask="lowest"),
    Stretches(1, 400, heads=18, batch=19, width=512, latent=True, mask="lowest"),
    Stretches(2, 900, heads=3, batch=19, width=136, mask="by_head", dtype="float32"),
]


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("problem", HIDING, ids=str, indirect=True)
def test_a_mask_may_hide_long_stretches_or_every_key(problem):
    problem.compare()


@needs_cuda
@pytest.mark.usefixtures("gpu")
def test_a_gpu_loads_no_value_of_a_long_stretch_that_is_hidden():
    problem = Decoding(1, 9000, heads=24, key_heads=12, batch=7, width=8)
    q, k, v = problem.draw()
    problem.options["mask"] = mx.arange(9000) >= 8000
    spoiled = mx.where(mx.arange(9000)[:, None] < 7000, mx.nan, v)
    assert mx.array_equal(problem.attend(q, k, spoiled), problem.attend(q, k, v))


@pytest.mark.usefixtures("device")
class TestPackedCache:
    @staticmethod
    def cache():
        q = mx.random.normal((1, 4, 1, 64), key=mx.random.key(0))
        cache = mx.quantize(mx.random.normal((1, 2, 500, 64), key=mx.random.key(1)), bits=8)
        mx.eval(q, cache)
        return q, cache

    @staticmethod
    def attend(q, *cache):
        rows = mx.dequantize(*cache, bits=8)
        return attention(q, rows, rows, scale=0.2)

    def test_it_grows_with_one_kernel_of_one_plan(self, counted):
        q, cache = self.cache()

        def step(count):
            return counted(self.attend(q, *(part[:, :, :count] for part in cache)))

        step(5)
        for count in (6, 17, 400):
            rose = step(count)
            assert (rose["plan_misses"], rose["kernels"], rose["compilations"]) == (0, 1, 0)

    def test_each_of_many_layers_reads_its_own(self, counted):
        q, (codes, scales, biases) = self.cache()
        caches = [(codes, scales * (1 + layer / 8), biases + layer) for layer in range(12)]
        mx.eval(caches)
        together = alone = q
        for cache in caches:
            together, alone = self.attend(together, *cache), self.attend(alone, *cache)
            mx.eval(alone)
        assert counted(together)["kernels"] == len(caches)
        assert mx.array_equal(together, alone)

    def test_rows_that_something_else_needs_are_still_unpacked(self):
        q, cache = self.cache()
        held, summed = (mx.dequantize(*cache, bits=8) for _ in range(2))
        results = attention(q, held, summed, scale=0.2), summed.sum(2)
        del summed
        mx.eval(results, held)
        assert mx.array_equal(held, mx.dequantize(*cache, bits=8))
        assert mx.allclose(results[0], attention(q, held, held, scale=0.2), atol=1e-5)
        assert mx.allclose(results[1], held.sum(2), atol=1e-3)

    @pytest.mark.parametrize(
        "transform",
        [
            mx.compile,
            lambda f: lambda *all_: mx.vmap(f)(*(mx.stack([x, x]) for x in all_))[1],
            lambda f: mx.grad(lambda *all_: mx.sin(f(*all_)).sum(), 2),
        ],
        ids=["compile", "vmap", "grad"],
    )
    def test_transforms_take_it(self, transform):
        def composed(q, *cache):
            rows = mx.repeat(mx.dequantize(*cache, bits=8), 2, 1)
            return mx.softmax(0.2 * q @ rows.swapaxes(2, 3), axis=-1) @ rows

        q, cache = self.cache()
        ours, theirs = transform(self.attend)(q, *cache), transform(composed)(q, *cache)
        assert mx.allclose(ours, theirs, rtol=1e-3, atol=1e-3)
