"""The cross-entropy of `mx.fast`, against NumPy in float64."""

import mlx_like.core as mx
import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("device")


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
