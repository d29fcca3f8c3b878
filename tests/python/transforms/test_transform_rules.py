"""The cases of `transform_cases.py`, against central differences and loops."""

import mlx_like.core as mx
import numpy as np
import pytest

from transform_cases import EVALUATING, FIRST_ORDER, FUNCTIONS, SINGLE

pytestmark = pytest.mark.usefixtures("device")

TRACEABLE = [name for name in FUNCTIONS if name not in EVALUATING]


class Case:
    def __init__(self, name):
        self.function, *self.shapes = FUNCTIONS[name]
        self.rng = np.random.default_rng(1)
        single = name in SINGLE
        self.dtype = mx.float32 if single else mx.float64
        self.step, self.tolerance = (2e-3, 1e-2) if single else (1e-6, 1e-6)
        self.point = self.inputs()

    def inputs(self, *batch):
        return [self.array(self.rng.uniform(0.1, 0.9, (*batch, *shape))) for shape in self.shapes]

    def array(self, values):
        return mx.array(values, dtype=self.dtype)

    def like(self, arrays):
        return [self.array(self.rng.uniform(-1, 1, a.shape)) for a in arrays]

    def __call__(self, *inputs):
        result = self.function(*inputs)
        return [result] if isinstance(result, mx.array) else list(result)

    def slopes(self, function, direction):
        def at(step):
            moved = [x + step * d for x, d in zip(self.point, direction, strict=True)]
            return [np.array(y, np.float64) for y in function(*moved)]

        pairs = zip(at(self.step), at(-self.step), strict=True)
        return [(ahead - behind) / (2 * self.step) for ahead, behind in pairs]

    def check(self, arrays, expected):
        for actual, wanted in zip(arrays, expected, strict=True):
            assert actual.shape == np.shape(wanted)
            np.testing.assert_allclose(
                np.array(actual), np.array(wanted), rtol=self.tolerance, atol=self.tolerance / 10
            )

    def check_vjp(self, function):
        values = function(*self.point)
        cotangents = self.like(values)
        outputs, gradients = mx.vjp(function, self.point, cotangents)
        self.check(outputs, values)
        for which, (x, gradient) in enumerate(zip(self.point, gradients, strict=True)):
            assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
            for _ in range(2):
                direction = [d * (i == which) for i, d in enumerate(self.like(self.point))]
                pairs = zip(cotangents, self.slopes(function, direction), strict=True)
                rise = sum(np.sum(np.array(cotangent) * slope) for cotangent, slope in pairs)
                self.check([(gradient * direction[which]).sum()], [rise])

    def check_jvp(self, function):
        direction = self.like(self.point)
        outputs, tangents = mx.jvp(function, self.point, direction)
        assert [t.dtype for t in tangents] == [y.dtype for y in outputs]
        self.check(tangents, self.slopes(function, direction))

    def check_vmap(self, function, mapped):
        batch = self.inputs(3)
        chosen = range(len(batch))
        inputs = [batch[i] if i in mapped else self.point[i] for i in chosen]
        results = mx.vmap(function, tuple(0 if i in mapped else None for i in chosen))(*inputs)
        loop = [
            function(*(batch[i][example] if i in mapped else self.point[i] for i in chosen))
            for example in range(3)
        ]
        self.check(results, [np.stack(outputs) for outputs in zip(*loop, strict=True)])

    def gradient(self):
        cotangents = self.like(self(*self.point))
        return lambda *inputs: mx.vjp(self, inputs, cotangents)[1]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_vjp_equals_central_differences(name):
    case = Case(name)
    case.check_vjp(case)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_jvp_equals_central_differences(name):
    case = Case(name)
    case.check_jvp(case)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if len(FUNCTIONS[name]) > 2])
def test_jvp_of_one_input_holds_the_others_constant(name):
    case = Case(name)
    for which in range(len(case.point)):

        def of_one(*inputs, which=which):
            return case(*case.point[:which], inputs[which], *case.point[which + 1 :])

        case.check_jvp(of_one)


@pytest.mark.parametrize("name", TRACEABLE)
def test_vmap_equals_a_loop(name):
    case = Case(name)
    inputs = range(len(case.point))
    for mapped in {tuple(inputs), *((i,) for i in inputs)}:
        case.check_vmap(case, mapped)


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in FIRST_ORDER])
def test_second_derivatives_equal_central_differences(name):
    case = Case(name)
    case.check_jvp(case.gradient())
    case.check_vjp(case.gradient())


@pytest.mark.parametrize("name", TRACEABLE)
def test_vmap_and_vjp_compose_both_ways(name):
    case = Case(name)
    case.check_vmap(case.gradient(), {0})
    mapped = mx.vmap(case, (0, *[None] * (len(case.point) - 1)))
    case.point[0] = case.inputs(2)[0]
    case.check_vjp(mapped)


@pytest.mark.parametrize("name", TRACEABLE)
def test_a_shapeless_compile_gives_the_same_bits(name):
    case = Case(name)
    compiled = mx.compile(case, shapeless=True)
    for inputs in case.point, case.inputs():
        for actual, wanted in zip(compiled(*inputs), case(*inputs), strict=True):
            np.testing.assert_array_equal(np.array(actual), np.array(wanted), strict=True)
