"""Convolutions and their derivatives, against sums over the taps in NumPy."""

import itertools
from dataclasses import dataclass

import mlx_like.core as mx
import numpy as np
import pytest

from op_cases.case import FLOATS, VIEWS, Accuracy, Random, assert_matches, to_ours

pytestmark = pytest.mark.usefixtures("device")


@dataclass
class Problem:
    input: tuple
    weight: tuple
    stride: object = 1
    low: object = 0
    high: object = 0
    dilation: object = 1
    spread: object = 1
    flip: bool = False

    def __post_init__(self):
        self.groups = self.input[-1] // self.weight[-1]
        for name in ("stride", "low", "high", "dilation", "spread"):
            setattr(self, name, np.broadcast_to(getattr(self, name), len(self.input) - 2).tolist())

    def __call__(self, x, w):
        settings = self.stride, (self.low, self.high), self.dilation, self.spread
        return mx.conv_general(x, w, *settings, self.groups, self.flip)

    def joins(self):
        """The output's extents, and each tap with the input and output positions that it joins."""
        extents, axes = [], []
        for i, (length, taps) in enumerate(zip(self.input[1:-1], self.weight[1:-1], strict=True)):
            padded = (length - 1) * self.spread[i] + 1 + self.low[i] + self.high[i]
            outputs = np.arange(0, padded - (taps - 1) * self.dilation[i], self.stride[i])
            extents.append(len(outputs))
            axes.append([])
            for tap in range(taps):
                at, rest = np.divmod(outputs + tap * self.dilation[i] - self.low[i], self.spread[i])
                inside = (rest == 0) & (at >= 0) & (at < length)
                used = taps - 1 - tap if self.flip else tap
                axes[i].append((used, at[inside], np.flatnonzero(inside)))
        return extents, [tuple(zip(*join, strict=True)) for join in itertools.product(*axes)]

    @property
    def output(self):
        return (self.input[0], *self.joins()[0], self.weight[0])

    def reference(self, x, w, cotangent):
        """The output, and the cotangents of the input and the weight."""
        y, dx, dw = np.zeros(self.output), np.zeros(self.input), np.zeros(self.weight)
        batch, outputs, inputs = np.arange(len(x)), len(w) // self.groups, w.shape[-1]
        for tap, source, target in self.joins()[1]:
            read, written = np.ix_(batch, *source), np.ix_(batch, *target)
            a = x[read].reshape(-1, self.groups, inputs).swapaxes(0, 1)
            b = cotangent[written].reshape(-1, self.groups, outputs).swapaxes(0, 1)
            matrix = w[:, *tap].reshape(self.groups, outputs, inputs)
            y[written] += (a @ matrix.mT).swapaxes(0, 1).reshape(y[written].shape)
            dx[read] += (b @ matrix).swapaxes(0, 1).reshape(dx[read].shape)
            dw[:, *tap] = (b.mT @ a).reshape(-1, inputs)
        return y, dx, dw


def drawn(rng, *shapes, dtype="float32", view=None):
    """Our arrays, and their values."""
    return zip(*(Random(shape, dtype, view, -1, 1).make(rng) for shape in shapes), strict=True)


def check(problem, dtype="float32", view=None):
    shapes = problem.input, problem.weight, problem.output
    (x, w, cotangent), values = drawn(np.random.default_rng(0), *shapes, dtype=dtype, view=view)
    outputs, gradients = mx.vjp(problem, [x, w], [cotangent])
    for ours, theirs in zip([*outputs, *gradients], problem.reference(*values), strict=True):
        assert_matches(ours, theirs, dtype, Accuracy.SUM)


PROBLEMS = {
    "plain": Problem((2, 9, 8, 8), (16, 3, 3, 8), low=1, high=1),
    "stem": Problem((2, 20, 20, 3), (8, 7, 7, 3), stride=2, low=3, high=3),
    "pointwise": Problem((3, 5, 5, 16), (8, 1, 1, 16), stride=2),
    "patches": Problem((2, 13, 12, 3), (8, 4, 4, 3), stride=4),
    "uneven padding": Problem((2, 8, 8, 8), (8, 3, 3, 8), stride=2, high=1),
    "cropped": Problem((2, 12, 9, 4), (4, 2, 3, 4), low=(-2, 4), high=(1, -3)),
    "grouped volume": Problem((2, 5, 6, 7, 8), (6, 2, 3, 2, 4), (1, 2, 3), 1, 1, (2, 1, 1)),
    "cropped away": Problem((2, 3, 2), (2, 2, 2), low=-5, high=6),
    "transposed": Problem((2, 6, 5, 8), (8, 4, 4, 4), low=2, high=2, spread=2, flip=True),
    "depthwise": Problem((2, 9, 9, 24), (24, 3, 3, 1), stride=(1, 2), low=1, high=1),
    "multiplied depthwise": Problem((2, 11, 3), (6, 4, 1), low=3),
    "wide depthwise": Problem((1, 7, 300), (300, 4, 1)),
    "long depthwise": Problem((2, 700, 2), (2, 70, 1), low=5),
    "wide": Problem((1, 5, 264), (260, 2, 264)),
    "long": Problem((3, 600, 2), (3, 5, 2), dilation=3),
    "vast stride": Problem((2, 5, 2), (2, 3, 1), stride=2**30, low=2**30, high=2**30),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", PROBLEMS)
def test_a_convolution_and_its_gradients_are_sums_over_the_taps(name, dtype):
    check(PROBLEMS[name], dtype)


SQUARE_FILTERS = {
    "unpadded": Problem((3, 6, 7, 3), (5, 3, 3, 3)),
    "uneven": Problem((2, 7, 6, 4), (3, 5, 5, 4), low=(4, -1), high=(0, 3), flip=True),
    "grouped": Problem((2, 4, 5, 18), (6, 3, 3, 9), low=1, high=1),
    "flat volume": Problem((2, 1, 3, 3, 2), (4, 1, 3, 3, 2)),
}


@pytest.mark.parametrize("name", SQUARE_FILTERS)
def test_the_gradient_of_a_float32_filter_keeps_clear_of_winograds_method(device, name, capsys):
    problem = SQUARE_FILTERS[name]
    check(problem)
    x, cotangent = mx.ones(problem.input), mx.ones(problem.output)
    mx.explain(mx.vjp(lambda w: problem(x, w), [mx.ones(problem.weight)], [cotangent])[1])
    assert ("convolution" in capsys.readouterr().out) == (device == mx.cpu)


@pytest.mark.parametrize("view", VIEWS)
def test_a_convolution_takes_views(view):
    check(PROBLEMS["plain"], view=view)


@pytest.mark.parametrize("seed", range(40))
def test_any_mix_of_settings_is_right(seed):
    rng = np.random.default_rng(seed)
    while True:
        axes, groups, inputs, outputs = rng.integers(1, 4, 4).tolist()
        problem = Problem(
            (2, *rng.integers(1, 8, axes).tolist(), groups * inputs),
            (groups * outputs, *rng.integers(1, 4, axes).tolist(), inputs),
            stride=rng.integers(1, 5, axes) if seed % 4 else 1,
            low=rng.integers(-2, 5, axes),
            high=rng.integers(-2, 5, axes),
            dilation=rng.integers(1, 4, axes),
            spread=1 if seed % 2 else rng.integers(1, 4, axes),
            flip=seed % 3 == 0,
        )
        if min(problem.output) > 0:
            break
    check(problem)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_named_convolutions_are_cases_of_the_general_one(axes):
    shapes = (2, *[6] * axes, 4), (6, *[3] * axes, 2)
    (x, w), values = drawn(np.random.default_rng(0), *shapes)
    settings = {"stride": 3, "padding": 1, "dilation": 2, "groups": 2}
    results = [
        getattr(mx, f"conv{axes}d")(x, w, **settings),
        getattr(mx, f"conv_transpose{axes}d")(x, w, **settings, output_padding=2),
    ]
    problems = [Problem(*shapes, 3, 1, 1, 2), Problem(*shapes, 1, 3, 5, 2, spread=3, flip=True)]
    for result, problem in zip(results, problems, strict=True):
        expected = problem.reference(*values, np.zeros(problem.output))[0]
        assert_matches(result, expected, "float32", Accuracy.SUM)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("lengths", [(9, 4), (3, 8), (5, 5), (1, 1), (900, 600)], ids=str)
def test_convolve_gives_what_numpy_gives(lengths, mode):
    arrays, values = drawn(np.random.default_rng(0), lengths[:1], lengths[1:])
    assert_matches(mx.convolve(*arrays, mode), np.convolve(*values, mode), "float32", Accuracy.SUM)


def forms(problem):
    """Each of the three arrays as a function of the other two, with the shapes of those."""
    x, w, y = problem.input, problem.weight, problem.output
    return {
        "output": (problem, x, w),
        "input": (lambda w, y: mx.vjp(lambda x: problem(x, w), [mx.zeros(x)], [y])[1][0], w, y),
        "weight": (lambda x, y: mx.vjp(lambda w: problem(x, w), [mx.zeros(w)], [y])[1][0], x, y),
    }


FORMS = forms(Problem((2, 6, 5, 4), (6, 3, 2, 2), stride=(2, 1), low=1))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_linear_in_both_arguments_under_the_transforms(form):
    function, *shapes = FORMS[form]
    rng = np.random.default_rng(0)
    (a, b, da, db), _ = drawn(rng, *shapes, *shapes)
    expected = np.array(function(da, b) + function(a, db))
    cotangent = to_ours(rng.uniform(-1, 1, expected.shape), "float32")
    ga, gb = mx.vjp(function, [a, b], [cotangent])[1]
    adjoint = ((ga * da).sum() + (gb * db).sum()).item()
    assert adjoint == pytest.approx((expected * np.array(cotangent)).sum(), abs=1e-4)
    assert_matches(mx.jvp(function, [a, b], [da, db])[1][0], expected, "float32", Accuracy.SUM)


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)], ids=str)
@pytest.mark.parametrize("form", FORMS)
def test_vmap_of_each_form_is_a_loop(form, axes):
    function, *shapes = FORMS[form]
    stacks, _ = drawn(np.random.default_rng(0), *[(3, *shape) for shape in shapes])

    def arguments(i):
        return [x[0 if axis is None else i] for x, axis in zip(stacks, axes, strict=True)]

    expected = np.stack([function(*arguments(i)) for i in range(3)])
    mapped = mx.vmap(function, axes)(*arguments(slice(None)))
    assert_matches(mapped, expected, "float32", Accuracy.SUM)


@pytest.mark.parametrize(
    ("x", "w", "y"),
    [
        ((0, 5, 2), (3, 2, 2), (0, 6, 3)),
        ((1, 5, 0), (3, 2, 0), (1, 6, 3)),
        ((1, 5, 2), (0, 2, 2), (1, 6, 0)),
        ((1, 0, 2), (3, 1, 2), (1, 2, 3)),
    ],
)
def test_an_empty_operand_gives_zeros(x, w, y):
    assert_matches(mx.conv1d(mx.ones(x), mx.ones(w), padding=1), np.zeros(y), "float32")


def test_the_operands_are_promoted_and_halves_are_summed_in_float32():
    x = mx.ones((1, 4096, 1), mx.bfloat16)
    assert mx.conv1d(x, x).item() == 4096
    assert mx.conv1d(x, x.astype(mx.int32)).dtype == mx.bfloat16
    assert mx.conv1d(x, x.astype(mx.float16)).dtype == mx.float32


@pytest.mark.parametrize("view", [None, *VIEWS])
def test_short_depthwise_convolutions_of_any_few_taps_and_outputs(view):
    for taps, outputs, channels in itertools.product(range(1, 6), (1, 9), (1, 16)):
        check(Problem((2, outputs + taps - 1, channels), (channels, taps, 1)), view=view)


@pytest.mark.parametrize(("outputs", "kernels"), [(1, 1), (50, 2)])
def test_a_short_convolution_shares_a_kernel_with_its_activation(device, counted, outputs, kernels):
    if device == mx.cpu:
        pytest.skip("the CPU has a loop of its own")
    x, w, bias = mx.ones((2, outputs + 3, 64)), mx.ones((64, 4, 1)), mx.ones(64)
    mx.eval(x, w, bias)
    y = mx.square(mx.conv1d(x, w, groups=64) + bias)
    assert counted(y)["kernels"] == kernels
    assert (y == 25).all()


def test_a_new_length_of_a_small_depthwise_convolution_reuses_its_plan_and_kernel(counted):
    w, inputs = mx.ones((64, 4, 1)), [mx.ones((1, length, 64)) for length in (6, 7, 12)]
    mx.eval(w, inputs)
    counts = [counted(mx.conv1d(x, w, groups=64)) for x in inputs]
    assert (counts[-1]["plan_misses"], counts[-1]["compilations"]) == (0, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: mx.conv2d(x.astype(mx.int32), w), r"\[conv2d\] .*floating.*int32"),
        (mx.conv1d, r"\[conv1d\] .*must each have 3 axes"),
        (lambda x, w: mx.conv2d(x, w[..., :3]), "has 4 channels"),
        (lambda x, w: mx.conv2d(x, w[..., :1], groups=4), "6 output channels do not make 4"),
        (lambda x, w: mx.conv2d(x, w, groups=0), "do not make 0"),
        (lambda x, w: mx.conv2d(x, w, stride=(1, 0)), r"stride must be positive, not \(1, 0\)"),
        (lambda x, w: mx.conv2d(x, w, dilation=3), "spans 7 positions"),
        (lambda x, w: mx.conv_transpose2d(x, w, padding=4), r"\[conv_transpose2d\] On axis 1"),
        (lambda x, w: mx.conv_general(x, w, stride=[1, 1, 1]), "one for each of the 2 axes"),
        (lambda x, w: mx.conv_general(x[0, 0], w[0, 0]), "one to three axes"),
        (mx.convolve, "must be vectors"),
        (lambda x, w: mx.convolve(x.flatten(), w.flatten(), "half"), "not 'half'"),
    ],
)
def test_a_bad_argument_is_refused_when_the_op_is_built(call, message):
    with pytest.raises(ValueError, match=message):
        call(mx.ones((1, 5, 5, 4)), mx.ones((6, 3, 3, 4)))


def test_a_stride_for_too_many_axes_is_of_the_wrong_type():
    with pytest.raises(TypeError, match="sequence of 2 ints"):
        mx.conv2d(mx.ones((1, 5, 5, 4)), mx.ones((6, 3, 3, 4)), stride=(1, 1, 1))
