"""Graphs and arrays that are too large for one kernel's arguments, registers or 32-bit offsets."""

from concurrent.futures import ThreadPoolExecutor

import mlx_like.core as mx
import numpy as np
import pytest


def test_a_sum_of_1000_distinct_arrays_is_split_among_kernels(device, counted):
    terms = [mx.full(5, i) + mx.arange(5) for i in range(1000)]
    mx.eval(terms)
    total = sum(terms)
    assert 1 < counted(total)["kernels"] < 200
    assert total.tolist() == [499_500 + 1000 * i for i in range(5)]


@pytest.mark.parametrize("width", [8, 8192])
def test_a_kernel_that_keeps_many_wide_values_alive_is_launched(device, width):
    def formula(xp, terms):
        total = sum(terms).sum(-1, keepdims=True)
        return sum(xp.maximum(term, total % 3) * total for term in terms)

    values = np.random.default_rng(0).integers(-3, 4, (16, 2, width))
    terms = [mx.array(value, mx.float64) + 0 for value in values]
    mx.eval(terms)
    np.testing.assert_array_equal(formula(mx, terms), formula(np, list(values)))


def test_more_than_2_to_the_31_elements_are_copied_indexed_and_reduced(device):
    period, repeats = 65_521, 32_777
    row = np.random.default_rng(0).integers(0, 200, period, np.uint8)
    x = mx.tile(mx.array(row), repeats)
    last = x.size - 1
    assert last > 2**31
    mx.eval(x)
    places = np.array([0, 2**31 - 1, 2**31, last])
    np.testing.assert_array_equal(x[mx.array(places, mx.int64)], row[places % period])
    np.testing.assert_array_equal(x[-5:], row[-5:])
    x[mx.array([last], mx.int64)] = 255
    assert x.argmax().item() == last
    del x
    mx.clear_cache()


def test_eight_cold_processes_share_one_kernel_cache(gpu, run_python, tmp_path, monkeypatch):
    monkeypatch.setenv("MLX_LIKE_CACHE_DIR", str(tmp_path))
    source = "print((mx.arange(100) * 3 + 1).sum().item())"
    with ThreadPoolExecutor(8) as pool:
        assert [int(done.stdout) for done in pool.map(run_python, [source] * 8)] == [14_950] * 8
    for entry in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        entry.write_bytes(entry.read_bytes()[: entry.stat().st_size // 2])
    assert int(run_python(source).stdout) == 14_950
