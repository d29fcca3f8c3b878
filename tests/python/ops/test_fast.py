"""The gated delta rule and the cross-entropy of `mx.fast`, against NumPy in float64."""

import itertools

import mlx_like.core as mx
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("decays_by_feature", [False, True])
def test_the_gated_delta_rule_follows_its_recurrence(decays_by_feature):
    draw = np.random.default_rng(0).random
    q, k, v = draw((2, 5, 2, 4)), draw((2, 5, 2, 4)), draw((2, 5, 6, 3))
    gamma, beta = draw((2, 5, 6, 4) if decays_by_feature else (2, 5, 6)), draw((2, 5, 6))
    state, mask = draw((2, 6, 3, 4)), draw((2, 5)) < 0.7
    output, last = mx.fast.gated_delta_update(*map(mx.array, (q, k, v, gamma, beta, state, mask)))

    expected = np.zeros(v.shape)
    for b, t, h in itertools.product(range(2), range(5), range(6)):
        if mask[b, t]:
            memory, key = state[b, h] * gamma[b, t, h], k[b, t, h // 3]
            state[b, h] = memory + np.outer(beta[b, t, h] * (v[b, t, h] - memory @ key), key)
            expected[b, t, h] = state[b, h] @ q[b, t, h // 3]
    np.testing.assert_allclose(output, expected, atol=1e-5)
    np.testing.assert_allclose(last, state, atol=1e-5)


def test_the_gated_delta_rule_names_an_operand_of_the_wrong_shape():
    x = mx.ones((1, 2, 3, 4))
    with pytest.raises(ValueError, match=r"beta has shape \(1, 2\), but needs \(1, 2, 3\)"):
        mx.fast.gated_delta_update(x, x, x, x, mx.ones((1, 2)))


@pytest.mark.parametrize("offset", [0, 1e6])
def test_the_cross_entropy_and_its_gradient_ignore_an_offset(offset):
    logits, targets = np.array([[2.0, -1, 0], [0, 1, 1]]), mx.array([0, 2])
    shares = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    x = mx.array(logits + offset)
    expected = -np.log(shares[[0, 1], [0, 2]])
    np.testing.assert_allclose(mx.fast.cross_entropy(x, targets), expected, atol=1e-6)
    gradient = mx.grad(lambda x: mx.fast.cross_entropy(x, targets).sum())(x)
    np.testing.assert_allclose(gradient, shares - np.eye(3)[[0, 2]], atol=1e-6)


def test_the_cross_entropy_is_float32_and_checks_its_targets():
    logits = mx.zeros((2, 3), mx.bfloat16)
    assert mx.fast.cross_entropy(logits, mx.array([0, 1])).dtype == mx.float32
    with pytest.raises(ValueError, match="without its last axis"):
        mx.fast.cross_entropy(logits, mx.array([0]))
    with pytest.raises(IndexError):
        mx.fast.cross_entropy(logits, mx.array([0, 3])).tolist()
