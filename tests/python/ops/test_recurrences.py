"""The gated delta rule and Mamba-2's scan, against their recurrences in float64 on the CPU."""

import functools

import mlx_like.core as mx
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("device")

# Of the largest magnitude.
TOLERANCES = {mx.float32: 3e-5, mx.float16: 2e-3, mx.bfloat16: 2e-2}
RULES = ["delta", "delta by channel", "scan"]


def recur(q, k, v, g, beta, state, mask, *, corrects):
    q, k = (mx.repeat(a, v.shape[2] // a.shape[2], 2) for a in (q, k))
    g = g if g.ndim == 4 else g[..., None]
    outputs = []
    for t in range(v.shape[1]):
        key = k[:, t, :, None]
        decayed = state * g[:, t, :, None]
        change = v[:, t] - (decayed * key).sum(-1) if corrects else v[:, t]
        updated = decayed + (beta[:, t, :, None] * change)[..., None] * key
        outputs.append((updated * q[:, t, :, None]).sum(-1))
        state = updated if mask is None else mx.where(mask[:, t, None, None, None], updated, state)
    return mx.stack(outputs, 1), state


def definition(rule, *operands, mask=None):
    if rule == "scan":
        x, dt, a, b, c, d, state = operands
        y, state = recur(c, b, x, mx.exp(dt * a), dt, state, mask, corrects=False)
        y = y + d[:, None] * x
    else:
        y, state = recur(*operands, mask, corrects=True)
    return [y if mask is None else y * mask[..., None, None], state]


def fast(rule, *operands, mask=None):
    op = mx.fast.state_space_update if rule == "scan" else mx.fast.gated_delta_update
    return list(op(*operands, mask=mask))


def drawn(rule, length, widths=(32, 16), dtype=mx.float32, heads=(2, 4), batch=2):
    """An op's operands. The keys have length 1, and the memory lasts for about 30 tokens."""
    rng = np.random.default_rng(length)
    q, k = rng.normal(size=(2, batch, length, heads[0], widths[0]))
    k /= np.linalg.norm(k, axis=-1, keepdims=True)
    v = rng.normal(size=(batch, length, heads[1], widths[1]))
    q, k, v = (mx.array(a).astype(dtype) for a in (q, k, v))
    state = mx.array(rng.normal(size=(batch, heads[1], widths[1], widths[0])))
    rates = mx.array(rng.random(v.shape[:3]))
    if rule == "scan":
        a, d = mx.array(rng.uniform(-0.1, 0, heads[1])), mx.array(rng.normal(size=heads[1]))
        return [v, rates, a, k, q, d, state]
    shape = v.shape[:3] if rule == "delta" else (*v.shape[:3], widths[0])
    return [q, k, v, mx.array(rng.uniform(0.94, 1, shape)), rates, state]


def waves(arrays):
    return [mx.sin(mx.arange(a.size) * 1.7).reshape(a.shape).astype(a.dtype) for a in arrays]


def exactly(function, *lists):
    with mx.stream(mx.cpu):
        return function(*([a.astype(mx.float64) for a in arrays] for arrays in lists))


def assert_close(found, expected, dtype=mx.float32, growth=1):
    for place, (a, b) in enumerate(zip(found, expected, strict=True)):
        wanted = np.array(b.astype(mx.float32, stream=mx.cpu))
        bound = growth * TOLERANCES[dtype] * np.abs(wanted).max()
        assert a.shape == b.shape
        np.testing.assert_allclose(
            a.astype(mx.float32), wanted, 0, bound, equal_nan=False, err_msg=f"number {place}"
        )


def check(rule, operands, mask=None, growth=1):
    """The outputs, and the gradients of all operands."""
    ours, defined = (functools.partial(f, rule, mask=mask) for f in (fast, definition))
    dtype = operands[0].dtype
    outputs = ours(*operands)
    assert [a.dtype for a in outputs] == [dtype, mx.float32]
    cotangents = waves(outputs)
    expected, gradients = exactly(functools.partial(mx.vjp, defined), operands, cotangents)
    assert_close(outputs, expected, dtype, growth)
    assert_close(mx.vjp(ours, operands, cotangents)[1], gradients, dtype)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("dtype", TOLERANCES, ids=str)
def test_lengths_around_the_edges_of_chunks(rule, dtype):
    for length in (1, 2, 7, 8, 17, 31, 32, 33, 64, 65, 131):
        check(rule, drawn(rule, length, dtype=dtype))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    "widths", [(1, 1), (5, 3), (16, 80), (96, 192), (128, 128), (256, 32), (8, 256)], ids=str
)
def test_heads_of_many_widths(rule, widths):
    for length in (1, 70):
        check(rule, drawn(rule, length, widths, mx.bfloat16, heads=(1, 2), batch=1))


@pytest.mark.parametrize("rule", RULES)
def test_heads_that_are_too_wide_for_a_kernel(rule):
    check(rule, drawn(rule, 3, (260, 2)))


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
@pytest.mark.parametrize("rate", [0.9, 1, 2])
def test_equal_keys_without_decay(rate, dtype):
    q, k, v, g, beta, state = drawn("delta", 100, dtype=dtype)
    k = mx.broadcast_to(mx.array([0.25, 0, 0, -0.25] * 8, dtype), k.shape)
    operands = [q, k, v, mx.ones_like(g), mx.full(beta.shape, float(rate)), state]
    # At a rate of 2 each token reflects the state, so no rounding error ever fades.
    check("delta", operands, growth=3 if rate == 2 else 1)


@pytest.mark.parametrize("rule", RULES[:2])
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
def test_gates_of_zero_and_next_to_it(rule, dtype):
    operands = drawn(rule, 70, dtype=dtype)
    gates = [0, 1e-30, 1e-6, -0.5, 1 - 1e-7, 1, 1, 1]
    operands[3] = mx.array(np.random.default_rng(0).choice(gates, operands[3].shape))
    check(rule, operands)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
def test_padding_leaves_no_trace_whatever_it_holds(rule, dtype):
    operands = drawn(rule, 50, dtype=dtype, batch=3)
    mask = mx.stack([mx.arange(50) >= 35, mx.arange(50) < 9, mx.zeros(50, mx.bool_)])
    check(rule, operands, mask)
    spoiled = [
        mx.where(mask.reshape(3, 50, *[1] * (a.ndim - 2)), a, mx.nan) if 50 in a.shape else a
        for a in operands
    ]
    found = fast(rule, *spoiled, mask=mask)
    assert all(map(mx.array_equal, found, fast(rule, *operands, mask=mask)))
    assert mx.array_equal(found[1][2], operands[-1][2])


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
def test_operands_that_are_views(dtype):
    q, k, v, g, beta, state = drawn("delta", 40, dtype=dtype)
    joined = mx.concatenate([a.flatten(2) for a in (q, k, v)], axis=2)
    mx.eval(joined)
    q, k, v = (
        part.reshape(a.shape)
        for part, a in zip(mx.split(joined, [64, 128], 2), (q, k, v), strict=True)
    )
    check("delta", [q[:, ::-1], k, v, g[::-1], beta, state[..., ::-1]])


@pytest.mark.parametrize("rule", RULES)
def test_a_prompt_has_as_many_kernels_whatever_its_length(rule, counted):
    counts = []
    for length in (40, 300):
        operands = drawn(rule, length)
        mx.eval(operands)
        outputs = fast(rule, *operands)
        gradients = mx.vjp(functools.partial(fast, rule), operands, outputs)[1]
        counts.append(counted(outputs, gradients)["kernels"])
    assert counts[1] <= counts[0] + 2


@pytest.mark.parametrize("rule", RULES)
def test_a_state_carries_from_call_to_call_and_starts_at_zero(rule):
    *operands, state = drawn(rule, 24)
    expected = fast(rule, *operands, mx.zeros_like(state))
    outputs, state = [], None
    for tokens in [slice(0, 12), *(slice(t, t + 1) for t in range(12, 24))]:
        output, state = fast(rule, *(a[:, tokens] if a.ndim > 1 else a for a in operands), state)
        mx.eval(output, state)
        outputs.append(output)
    assert_close([mx.concatenate(outputs, 1), state], expected)


@pytest.mark.parametrize("rule", RULES)
def test_forward_and_second_derivatives(rule):
    operands = drawn(rule, 3, (4, 3))

    def derivatives(function, primals, tangents):
        def loss(*all_):
            return sum((a * a).sum() for a in function(rule, *all_))

        def gradient(*all_):
            return list(mx.grad(loss, list(range(len(all_))))(*all_))

        slopes = mx.jvp(functools.partial(function, rule), primals, tangents)[1]
        return (
            slopes + mx.jvp(gradient, primals, tangents)[1] + mx.vjp(gradient, primals, tangents)[1]
        )

    expected = exactly(functools.partial(derivatives, definition), operands, waves(operands))
    assert_close(derivatives(fast, operands, waves(operands)), expected)


@pytest.mark.parametrize("rule", RULES)
def test_vmap_compile_and_export_serve_outputs_and_gradients(rule, tmp_path):
    first, *rest = drawn(rule, 9)
    cotangents = waves(fast(rule, first, *rest))

    def both(first):
        outputs, gradients = mx.vjp(lambda a: fast(rule, a, *rest), [first], cotangents)
        return outputs + gradients

    each = [both(first), both(2 * first)]
    stacked = [mx.stack(list(pair)) for pair in zip(*each, strict=True)]
    assert_close(mx.vmap(both)(mx.stack([first, 2 * first])), stacked)
    assert_close(mx.compile(both)(first), each[0])
    path = str(tmp_path / "both.mlxfn")
    mx.export_function(path, both, first)
    assert_close(mx.import_function(path)(2 * first), each[1])


@pytest.mark.parametrize("rule", RULES)
def test_no_tokens_leave_the_state(rule):
    operands = drawn(rule, 0)
    output, state = fast(rule, *operands)
    assert output.shape == (2, 0, 4, 16)
    assert mx.array_equal(state, operands[-1])


def test_mixed_dtypes_are_computed_in_float32():
    q, k, v, g, beta, state = drawn("delta", 20)
    q, beta = q.astype(mx.bfloat16), beta.astype(mx.float16)
    output, last = fast("delta", q, k, v, g, beta, state)
    assert output.dtype == mx.bfloat16
    assert_close(
        [last], exactly(lambda all_: definition("delta", *all_), [q, k, v, g, beta, state])[1:]
    )


def test_an_error_names_the_operand():
    x, each = mx.ones((1, 2, 3, 4)), mx.ones((1, 2, 3))
    with pytest.raises(ValueError, match=r"beta has shape \(1, 2\), but needs \(1, 2, 3\)"):
        mx.fast.gated_delta_update(x, x, x, x, mx.ones((1, 2)))
    with pytest.raises(ValueError, match="heads of v a multiple of those of q"):
        mx.fast.gated_delta_update(x, x, x[:, :, :2], each, each)
    with pytest.raises(ValueError, match=r"\[state_space_update\] A has shape \(4,\)"):
        mx.fast.state_space_update(x, each, mx.ones(4), x, x)
    with pytest.raises(ValueError, match=r"mask has shape \(2,\), but needs \(1, 2\)"):
        mx.fast.state_space_update(x, each, mx.ones(3), x, x, mask=mx.ones(2))
    with pytest.raises(ValueError, match="not defined for int32"):
        mx.fast.state_space_update(x.astype(mx.int32), each, mx.ones(3), x, x)
