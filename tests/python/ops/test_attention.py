"""`mx.fast.scaled_dot_product_attention`, at sizes that reach each kernel's edges."""

import dataclasses

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import needs_cuda

pytestmark = pytest.mark.usefixtures("device")
attention = mx.fast.scaled_dot_product_attention
TOLERANCES = {"float32": 1e-5, "float16": 2e-3, "bfloat16": 1.5e-2}
LOWEST = float(np.finfo(np.float32).min)


def wide(x):
    return np.array(x.astype(mx.float32), np.float64)


@dataclasses.dataclass
class Problem:
    length: int
    key_count: int
    heads: int = 2
    key_heads: int = 1
    width: int = 64
    value_width: int = 0
    batch: int = 1
    dtype: str = "bfloat16"
    mask: str = ""
    window: int = -1
    sinks: bool = False

    def __str__(self):
        fields = ((f, getattr(self, f.name)) for f in dataclasses.fields(self))
        return ",".join(f"{f.name}={value}" for f, value in fields if value != f.default)

    def draw(self):
        """The queries, keys and values, which lie as a projection's and a cache's do."""
        self.random = np.random.default_rng(0)
        keys = (self.batch, self.key_heads, self.key_count + 3)
        self.options = {"scale": 1.5 / self.width**0.5, "window_size": self.window}
        self.options["mask"] = self.draw_mask()
        self.options["sinks"] = self.normal(self.heads) * 3 if self.sinks else None
        return [
            self.normal(self.batch, self.length, self.heads, self.width).swapaxes(1, 2),
            self.normal(*keys, self.width)[:, :, 1:-2],
            self.normal(*keys, self.value_width or self.width)[:, :, :-3],
        ]

    def normal(self, *shape):
        return mx.array(self.random.normal(size=shape), getattr(mx, self.dtype))

    def draw_mask(self):
        if self.mask in ("", "causal"):
            return self.mask or None
        if self.mask == "bias":
            return self.normal(self.heads, self.key_count, self.length).swapaxes(1, 2)
        if self.mask == "padding":
            return mx.arange(self.key_count) >= mx.arange(1, self.batch + 1)[:, None, None, None]
        keeps = self.random.random((self.length, self.key_count)) < 0.5
        keeps[0, : self.key_count * 3 // 4] = False
        keeps[-1] = False
        return mx.array(keeps if self.mask == "bool" else np.where(keeps, 0, LOWEST))

    def attend(self, q, k, v):
        return attention(q, k, v, **self.options)

    def expected(self, q, k, v, cotangent=None):
        """The result, or the three gradients."""
        group = self.heads // self.key_heads
        q, k, v = wide(q), wide(k).repeat(group, 1), wide(v).repeat(group, 1)
        scores = self.options["scale"] * q @ k.swapaxes(-1, -2)
        ahead = np.arange(self.key_count) - np.arange(-self.length, 0)[:, None] - self.key_count
        seen = (abs(ahead) < self.window) | (self.window < 0)
        mask = self.options["mask"]
        if isinstance(mask, str):
            seen &= ahead <= 0
        elif mask is not None and mask.dtype == mx.bool_:
            seen = seen & np.array(mask)
        elif mask is not None:
            scores = scores + wide(mask)
        scores = np.where(seen, scores, LOWEST)
        sinks = wide(self.options["sinks"])[:, None, None] if self.sinks else -np.inf
        peaks = np.maximum(scores.max(-1, keepdims=True), sinks)
        weights = np.exp(scores - peaks)
        weights /= weights.sum(-1, keepdims=True) + np.exp(sinks - peaks)
        if cotangent is None:
            return weights @ v
        slopes = wide(cotangent) @ v.swapaxes(-1, -2)
        slopes = weights * (slopes - (weights * slopes).sum(-1, keepdims=True))
        slopes *= seen * self.options["scale"]
        shared = slopes.swapaxes(-1, -2) @ q, weights.swapaxes(-1, -2) @ wide(cotangent)
        by_member = (self.batch, self.key_heads, group, self.key_count, -1)
        return [slopes @ k, *(x.reshape(by_member).sum(2) for x in shared)]

    def check(self, ours, theirs):
        assert (ours.shape, ours.dtype) == (theirs.shape, getattr(mx, self.dtype))
        limit = TOLERANCES[self.dtype] * abs(theirs).max()
        np.testing.assert_allclose(wide(ours), theirs, rtol=0, atol=limit, equal_nan=False)


FEW_QUERIES = [
    Problem(1, 1),
    Problem(1, 700, heads=8, key_heads=2),
    Problem(1, 4200, heads=3, width=16, sinks=True),
    Problem(1, 150, heads=12, key_heads=4, batch=9, width=32, mask="padding"),
    Problem(1, 40, heads=24, key_heads=24, batch=3, width=8, dtype="float16"),
    Problem(3, 200, heads=7, width=128, mask="causal", window=50),
    Problem(4, 90, width=80, value_width=256, mask="bool"),
    Problem(2, 70, width=256, value_width=24, mask="bias", dtype="float16"),
    Problem(1, 4200, width=8, dtype="float32"),
    Problem(3, 77, width=96, dtype="float32", mask="lowest", batch=2),
    Problem(2, 45, width=256, dtype="float32", mask="causal", sinks=True),
]
MANY_QUERIES = [
    Problem(200, 200, mask="causal"),
    Problem(70, 333, width=128, mask="causal", window=100, sinks=True, dtype="float16"),
    Problem(150, 160, width=24, value_width=8, window=20),
    Problem(9, 17, heads=18, key_heads=6, batch=2, width=16),
    Problem(40, 130, width=80, mask="bool"),
    Problem(66, 70, width=96, value_width=32, mask="lowest", batch=2),
    Problem(33, 50, width=192, value_width=128, mask="bias", window=30),
    Problem(70, 70, width=256, mask="causal", heads=1),
    Problem(140, 190, value_width=128, mask="bool", dtype="float16"),
    Problem(150, 150, width=40, heads=1, mask="causal"),
    Problem(20, 12, width=16, mask="causal"),
    Problem(140, 600, width=16, dtype="float32", mask="causal"),
    Problem(35, 40, width=64, dtype="float32", mask="padding", batch=2, sinks=True),
    Problem(35, 40, width=128, dtype="float32", window=9),
    Problem(7, 20, width=256, value_width=8, dtype="float32", mask="bool"),
]


@pytest.mark.parametrize("problem", FEW_QUERIES + MANY_QUERIES, ids=str, indirect=True)
def test_attention_equals_its_definition(problem):
    operands = problem.draw()
    problem.check(problem.attend(*operands), problem.expected(*operands))


@pytest.mark.parametrize("problem", [FEW_QUERIES[5], *MANY_QUERIES], ids=str, indirect=True)
def test_its_gradients_equal_theirs(problem):
    operands = problem.draw()
    cotangent = problem.normal(*problem.attend(*operands).shape)
    (result,), gradients = mx.vjp(problem.attend, operands, [cotangent])
    problem.check(result, problem.expected(*operands))
    for ours, theirs in zip(gradients, problem.expected(*operands, cotangent), strict=True):
        problem.check(ours, theirs)


@needs_cuda
@pytest.mark.parametrize("width", [64, 128])
def test_gradients_that_are_large_enough_for_cudnn_repeat_bit_for_bit(device, width):
    if device.type == mx.cpu:
        pytest.skip("it tests a GPU's library")
    operands = [mx.random.normal((2, heads, 2048, width), mx.bfloat16) for heads in (8, 2, 2)]

    def gradients():
        def attend(q, k, v):
            return attention(q, k, v, scale=0.125, mask="causal")

        return mx.vjp(attend, operands, operands[:1])[1]

    mx.eval(first := gradients())
    for _ in range(5):
        assert all(map(mx.array_equal, first, gradients()))


def test_keys_may_be_broadcast_and_values_reversed():
    problem = Problem(5, 9, width=8, dtype="float32")
    q, k, v = problem.draw()
    operands = q, mx.broadcast_to(k[:, :, :1], k.shape), v[:, :, ::-1]
    problem.check(problem.attend(*operands), problem.expected(*operands))


def test_a_growing_cache_is_read_in_place_by_one_kernel_of_one_plan(counted):
    q, cache = mx.ones((1, 4, 1, 16)), mx.ones((1, 2, 2000, 16))
    mx.eval(q, cache)

    def step(count):
        y = attention(q, cache[:, :, :count], cache[:, :, :count], scale=1)
        y = y.swapaxes(1, 2).reshape(1, 1, 64)
        return counted(y)

    step(5)
    for count in (6, 17, 400):
        rose = step(count)
        assert (rose["plan_misses"], rose["kernels"], rose["compilations"]) == (0, 1, 0)


def test_one_plan_decodes_batches_of_any_size(counted):
    def step(batch):
        q, cache = mx.ones((batch, 4, 1, 16)), mx.ones((batch, 2, 40, 16))
        mx.eval(q, cache)
        return counted(attention(q, cache, cache, scale=1))

    step(3)
    assert [step(batch)["plan_misses"] for batch in (5, 9, 33)] == [0, 0, 0]


def test_a_step_that_keeps_running_stays_right_as_its_batch_changes():
    for batch in [2] * 5 + [20, 40, 80, 3]:
        problem = Problem(1, 300, batch=batch)
        q, k, v = problem.draw()
        queries = [q * factor for factor in (1, 2, -1, -2)]
        mx.eval(queries, k, v)
        results = [problem.attend(each, k, v) for each in queries]
        mx.eval(results)
        for each, result in zip(queries, results, strict=True):
            problem.check(result, problem.expected(each, k, v))


def test_what_no_kernel_takes_is_composed_unless_that_is_refused():
    problem = Problem(5, 9, width=6, dtype="float32", mask="causal", window=3)
    operands = problem.draw()
    problem.check(problem.attend(*operands), problem.expected(*operands))
    with pytest.raises(ValueError, match="`force_fused` needs feature counts that are multiples"):
        attention(*operands, scale=1, force_fused=True)
    with pytest.raises(ValueError, match="`window_size` is 0"):
        attention(*operands, scale=1, window_size=0)


class TestTransforms:
    """Each is compared with the same in float64, which is a composition of other ops."""

    @staticmethod
    def attend(q, k, v, mask, sinks):
        return attention(q, k, v, scale=0.5, mask=mask, sinks=sinks)

    @classmethod
    def gradients(cls, *operands):
        return mx.grad(lambda *all: mx.sin(cls.attend(*all)).sum(), (0, 1, 2))(*operands)

    @staticmethod
    def compare(transformed, *leading):
        random = np.random.default_rng(1)
        shapes = (2, 4, 5, 8), (2, 2, 6, 8), (2, 2, 6, 8), (5, 6), (4,)
        operands = [random.normal(size=(*leading, *shape)) for shape in shapes]
        ours, theirs = (
            transformed(*(mx.array(x, dtype) for x in operands))
            for dtype in (mx.float32, mx.float64)
        )
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(np.array(a), np.array(b), rtol=1e-4, atol=1e-4)

    def test_the_mask_and_the_sinks_have_gradients(self):
        self.compare(mx.grad(lambda *all: mx.sin(self.attend(*all)).sum(), range(5)))

    def test_gradients_have_gradients(self):
        self.compare(mx.grad(lambda *all: mx.square(self.gradients(*all)[1]).sum(), range(5)))

    @pytest.mark.parametrize("name", ["attend", "gradients"])
    def test_tangents_pass_forward(self, name):
        self.compare(lambda *all: mx.jvp(getattr(self, name), all, [mx.cos(x) for x in all])[1])

    @pytest.mark.parametrize("name", ["attend", "gradients"])
    @pytest.mark.parametrize("mapped", [(0,), (1, 3), (2, 4), (3, 4)], ids=str)
    def test_any_operands_can_be_mapped(self, name, mapped):
        axes = tuple(0 if i in mapped else None for i in range(5))
        function = mx.vmap(getattr(self, name), axes)
        self.compare(
            lambda *all: function(*(x if i in mapped else x[0] for i, x in enumerate(all))), 3
        )
