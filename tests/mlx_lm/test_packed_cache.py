"""mlx-lm's quantized cache and attention on it, with their adapters and without them."""

import inspect
from types import ModuleType

import mlx_like.core as mx
import pytest
from workflows import mlx_lm

from mlx_like import _adapters

base = mlx_lm.models.base
adapted = base.quantized_scaled_dot_product_attention


def arguments(length, bits, group_size, mask):
    mx.random.seed(0)
    cache = mlx_lm.models.cache.QuantizedKVCache(group_size, bits)
    for count in (250, length):
        keys, values = cache.update_and_fetch(*mx.random.normal((2, 2, 2, count, 128)))
    if mask == "array":
        mask = base.create_causal_mask(length, 250, left_padding=mx.array([0, 200]))
    given = mx.random.normal((2, 6, length, 128)), keys, values, 0.1, mask, group_size, bits
    mx.eval(given)
    return given


@pytest.mark.parametrize(
    "case", [(1, 8, 64, None), (1, 4, 32, "array"), (3, 2, 128, "causal"), (40, 8, 32, "array")]
)
def test_the_adapter_gives_what_the_original_does(case):
    assert mx.allclose(
        adapted(*arguments(*case)), adapted.__wrapped__(*arguments(*case)), atol=1e-5
    )


def test_a_token_attends_in_one_step():
    given = arguments(1, 8, 64, None)
    before = mx.counters()["kernels"]
    mx.eval(adapted(*given))
    assert mx.counters()["kernels"] == before + 1


def test_a_function_that_has_changed_is_left_alone_with_one_warning():
    module = ModuleType(base.__name__)
    exec(inspect.getsource(base).replace("queries *= scale", "queries /= scale"), vars(module))
    original = module.quantized_scaled_dot_product_attention
    with pytest.warns(RuntimeWarning, match="other values") as seen:
        _adapters.ADAPTERS[base.__name__][0].apply(module)
    assert len(seen) == 1
    assert module.quantized_scaled_dot_product_attention is original


def test_a_cache_holds_what_the_original_does_as_it_fills_grows_and_is_trimmed(tmp_path):
    caches = mlx_lm.models.cache
    ours, theirs = caches.QuantizedKVCache(32, 4), caches.QuantizedKVCache.__wrapped__(32, 4)
    for count in (250, 1, 4, 1, 1, 300, 2):
        rows = mx.random.normal((2, 2, count, 64)), mx.random.normal((2, 2, count, 32))
        found, expected = (sum(c.update_and_fetch(*rows), ()) for c in (ours, theirs))
        assert all(mx.array_equal(a, b) for a, b in zip(found, expected, strict=True))
        if count == 300:
            assert ours.trim(7) == theirs.trim(7)
    caches.save_prompt_cache(str(tmp_path / "cache.safetensors"), [ours])
    (loaded,) = caches.load_prompt_cache(str(tmp_path / "cache.safetensors"))
    assert (type(loaded), loaded.offset) == (type(ours), theirs.offset)
