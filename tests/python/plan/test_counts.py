"""How much work an evaluation takes: kernels, plans, compilations and copies."""

import mlx_like.core as mx
import numpy as np
import pytest

from examples.gpt2 import KVCache, gelu


def stored(*shape, dtype=mx.float32):
    """An array that is already in the default device's memory."""
    x = mx.random.normal(shape, key=mx.random.key(0)).astype(dtype)
    mx.eval(x)
    return x


def test_the_counters_that_users_rely_on_exist():
    assert set(mx.counters()) >= {
        *("kernels", "compilations", "plan_hits", "plan_misses", "bytes_copied"),
        "cuda_events_created",
    }


@pytest.mark.usefixtures("device")
class TestOnEveryDevice:
    @pytest.mark.parametrize("dtype", [mx.bfloat16, mx.float32], ids=str)
    def test_gelu_written_out_is_one_kernel(self, counted, dtype):
        assert counted(gelu(stored(64, 256, dtype=dtype)))["kernels"] == 1

    def test_views_and_broadcasts_fuse_into_their_reader(self, counted):
        x, row = stored(16, 32), stored(8)
        assert counted(mx.exp(x.T[::-1, ::2] + row) * 2)["kernels"] == 1

    def test_a_view_alone_takes_no_kernel(self, counted):
        x = stored(16, 32)
        counts = counted(x.T, x[3:, ::2], x.reshape(4, -1))
        assert counts["kernels"] == counts["bytes_copied"] == 0

    def test_a_value_is_computed_once(self, counted):
        y = stored(8) + 1
        assert [counted(y)["kernels"], counted(y)["kernels"]] == [1, 0]

    def test_a_new_scalar_reuses_the_plan(self, counted):
        x = stored(256)
        mx.eval(x * 0.25 + 3)
        for scale in (0.5, 7.0, -1e9):
            y = x * scale + 3
            counts = counted(y)
            assert (counts["plan_hits"], counts["plan_misses"], counts["compilations"]) == (1, 0, 0)
            np.testing.assert_array_equal(np.array(y), np.array(x) * scale + 3)

    def test_a_new_extent_or_offset_reuses_the_plan(self, counted):
        x = stored(64, 128)
        mx.eval(mx.abs(x[1:9]).max(axis=1))
        for start, stop in [(2, 11), (5, 22), (31, 63)]:
            y = mx.abs(x[start:stop]).max(axis=1)
            counts = counted(y)
            assert (counts["plan_hits"], counts["plan_misses"], counts["compilations"]) == (1, 0, 0)
            np.testing.assert_array_equal(np.array(y), np.abs(np.array(x)[start:stop]).max(axis=1))

    def test_a_kv_cache_is_assigned_in_place(self, counted):
        cache, step = KVCache(), stored(1, 4, 1, 64)
        mx.eval(cache.extend(stored(1, 4, 8, 64), stored(1, 4, 8, 64)))
        for _ in range(5):
            counts = counted(mx.add(*cache.extend(step, step * 2)).sum())
            assert (counts["in_place_updates"], counts["bytes_copied"]) == (2, 0)
        assert mx.array_equal(cache.values[:, :, 12:13], step * 2)

    def test_an_assignment_copies_while_another_array_holds_the_value(self, counted):
        x = stored(64, 64)
        earlier, first_row = x[:2], x[0].tolist()
        mx.eval(earlier)
        x[0] = 0
        counts = counted(x)
        assert counts["in_place_updates"] == 0
        assert counts["bytes_copied"] >= x[1:].nbytes
        assert earlier[0].tolist() == first_row


@pytest.mark.usefixtures("gpu")
class TestOnAGpu:
    def test_an_array_goes_to_the_device_once(self, counted):
        x = mx.array(np.ones(1 << 20, np.float32))
        assert [counted(x + i)["bytes_copied"] for i in range(3)] == [x.nbytes, 0, 0]

    def test_a_read_leaves_the_devices_copy_in_place(self, counted):
        x = stored(1 << 20)
        np.array(x)
        assert counted(x + 1)["bytes_copied"] == 0
