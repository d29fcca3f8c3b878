"""Attention for many queries: masks that hide whole tiles, wide heads, and float32's accuracy."""

import dataclasses

import mlx_like.core as mx
import numpy as np
import pytest
from test_attention import LOWEST, Problem, wide

pytestmark = pytest.mark.usefixtures("device")


@dataclasses.dataclass
class Patterned(Problem):
    """`mask` names which keys a query sees, and `form` how the array says so."""

    form: str = "bool"

    def draw_mask(self):
        keys = np.arange(self.key_count)
        places = np.arange(self.key_count - self.length, self.key_count)[:, None]
        examples = np.arange(1, self.batch + 1)[:, None, None, None]
        heads = np.arange(1, self.heads + 1)[:, None, None]
        keeps = {
            "triangle": keys <= places,
            "left padding": (keys <= places) & (keys >= 137 * examples),
            "right padding": keys < self.key_count - 150 * examples,
            "band for each head": (keys <= places) & (keys > places - 90 * heads),
            "documents": keys // 192 == places // 192,
            "one key": keys == self.key_count - 70,
            "some queries": places % 200 < 150,
            "nothing": np.array(False),
        }[self.mask]
        if self.form == "bool":
            return mx.array(keeps)
        seen = {"lowest": 0, "infinite": 0, "slopes": (keys - places) / 64}[self.form]
        return mx.array(np.where(keeps, seen, -np.inf if self.form == "infinite" else LOWEST))


PATTERNS = [
    *(
        Patterned(400, 531, batch=2, width=128, mask=mask, form=form)
        for mask in ("triangle", "left padding", "right padding", "band for each head", "documents")
        for form in ("bool", "lowest", "slopes")
    ),
    *(
        Patterned(300, 300, width=128, mask=mask, form=form)
        for mask in ("one key", "some queries", "nothing")
        for form in ("bool", "lowest")
    ),
    Patterned(384, 384, width=128, mask="triangle", form="infinite"),
    Patterned(40, 4500, width=128, mask="band for each head"),
    *(Problem(100, 101, heads=4, batch=2, width=width, mask="bool") for width in (64, 128)),
    Patterned(4500, 40, width=128, mask="triangle"),
    Patterned(330, 330, batch=2, mask="left padding", sinks=True, dtype="float16"),
    Patterned(330, 330, width=32, mask="left padding", dtype="float32"),
]
# These have more tiles than a card has multiprocessors.
CROWDS = [
    Problem(260, 260, heads=16, key_heads=16, batch=4, width=128, mask="causal"),
    Patterned(260, 260, heads=16, key_heads=16, batch=4, width=128, mask="documents"),
]
WIDE = [
    Problem(150, 170, width=512, mask="causal"),
    Problem(1, 4200, heads=8, width=512),
    Problem(4, 90, width=64, value_width=512, mask="bool", dtype="float16"),
    Problem(70, 100, width=328, value_width=264, sinks=True, dtype="float16"),
    Patterned(200, 200, width=64, value_width=512, mask="triangle", form="slopes"),
    Patterned(200, 200, width=256, mask="left padding"),
]


@pytest.mark.parametrize("keys", [slice(3, 103), slice(0, 200, 2), slice(1)], ids=str)
def test_a_mask_of_few_keys_may_start_anywhere_and_have_any_strides(keys):
    problem = Problem(70, 100, width=128)
    operands = problem.draw()
    wider = mx.array(problem.random.random((70, 201)) < 0.7)
    problem.options["mask"] = wider[:, keys]
    problem.check(problem.attend(*operands), problem.expected(*operands))


@pytest.mark.parametrize("problem", PATTERNS + CROWDS, ids=str, indirect=True)
def test_results_and_gradients_equal_their_definitions(problem):
    operands = problem.draw()
    cotangent = problem.normal(*operands[0].shape)
    (result,), gradients = mx.vjp(problem.attend, operands, [cotangent])
    problem.check(result, problem.expected(*operands))
    # With one key or none, the scores do not matter, and rounding is all that there is to see.
    first = 2 if problem.mask == "one key" else 0
    expected = problem.expected(*operands, cotangent)
    for ours, theirs in zip(gradients[first:], expected[first:], strict=True):
        problem.check(ours, theirs)
    again = mx.vjp(problem.attend, operands, [cotangent])[1]
    assert all(mx.array_equal(a, b) for a, b in zip(gradients, again, strict=True))


@pytest.mark.parametrize("problem", WIDE, ids=str, indirect=True)
def test_wide_heads_store_no_scores(problem):
    operands = problem.draw()
    expected = problem.expected(*operands)
    problem.options["force_fused"] = True
    problem.check(problem.attend(*operands), expected)


@pytest.mark.parametrize("axis", range(3))
def test_keys_and_values_may_be_broadcast_along_any_axis(axis):
    problem = Problem(70, 140, heads=4, key_heads=2, batch=2, width=128)
    q, *others = problem.draw()
    first = (slice(None),) * axis + (slice(1),)
    k, v = (mx.broadcast_to(x[first], x.shape) for x in others)
    problem.check(problem.attend(q, k, v), problem.expected(q, k, v))


def test_steps_that_keep_running_stay_right_and_compile_nothing_as_their_lengths_change(counted):
    for run, (batch, length) in enumerate([(2, 150)] * 5 + [(2, 100), (40, 140), (2, 260)]):
        problem = Patterned(length, length, batch=batch, width=128, mask="band for each head")
        q, k, v = problem.draw()
        queries = [q * factor for factor in (1, -2)]
        mx.eval(queries, k, v, problem.options["mask"])
        results = [problem.attend(each, k, v) for each in queries]
        assert counted(*results)["compilations"] == 0 or run == 0
        for each, result in zip(queries, results, strict=True):
            problem.check(result, problem.expected(each, k, v))


class TestFloat32:
    problem = Problem(200, 700, width=128, dtype="float32")

    def plainly(self, q, k, v):
        """The definition in float32, with sums from left to right."""

        def product(a, b):
            total = np.float32(0)
            for i in range(a.shape[-1]):
                total = total + a[..., i, None] * b[..., None, i, :]
            return total

        scores = product(q, k.swapaxes(-1, -2)) * np.float32(self.problem.options["scale"])
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return product(weights, v) / weights.sum(-1, keepdims=True)

    @pytest.mark.parametrize("positive", [False, True])
    @pytest.mark.parametrize("factors", [(1, 1, 1), (1e-36, 1e36, 1), (1, 1, 1e-36), (1, 1, 1e34)])
    def test_the_error_is_that_of_plain_float32(self, factors, positive):
        operands = [
            (abs(x) if positive else x) * factor
            for x, factor in zip(self.problem.draw(), factors, strict=True)
        ]
        expected = self.problem.expected(*operands)
        ours = wide(self.problem.attend(*operands))
        plain = self.plainly(*map(np.array, operands))
        assert np.linalg.norm(ours - expected) <= 1.25 * np.linalg.norm(plain - expected)

    @pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 3.4e38])
    @pytest.mark.parametrize("which", range(3))
    def test_an_extreme_element_spreads_as_in_plain_float32(self, which, value):
        operands = [np.array(x) / 8 for x in self.problem.draw()]
        operands[which][0, 0, 150, 5] = value
        with np.errstate(all="ignore"):
            plain = self.plainly(*operands)
        ours = np.array(self.problem.attend(*map(mx.array, operands)))
        np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-6)
