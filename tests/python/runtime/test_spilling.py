"""A GPU that is out of room spills to the host, and gives the same results."""

import contextlib
import gc

import mlx_like.core as mx
import numpy as np
import pytest

from conftest import needs_gpu, through
from mlx_like import nn, optimizers
from mlx_like.utils import tree_flatten

pytestmark = [needs_gpu, pytest.mark.usefixtures("gpu")]

MIB = 1 << 20
WIDTH = 512  # A square float32 matrix of this width takes 1 MiB.


@contextlib.contextmanager
def setting(setter, value):
    earlier = setter(value)
    try:
        yield
    finally:
        setter(earlier)


@contextlib.contextmanager
def room_for(size):
    """Limits the memory to this size, and checks that it was kept."""
    gc.collect()
    mx.synchronize()
    with setting(mx.set_memory_limit, size):
        # Whatever other tests have left behind is spilled first.
        mx.eval(mx.arange(WIDTH * WIDTH) + 1)
        mx.reset_peak_memory()
        yield
        mx.synchronize()
        assert mx.get_peak_memory() <= size


def host_weights(count, width=WIDTH):
    rng = np.random.default_rng(count)
    return [mx.array(rng.standard_normal((width, width), "f") / width**0.5) for _ in range(count)]


def gpu_weights(count, width=WIDTH):
    keys = mx.random.split(mx.random.key(count), count)
    weights = [mx.random.normal((width, width), key=key) / width**0.5 for key in keys]
    mx.eval(weights)
    return weights


def forward(weights):
    x = mx.ones((2, weights[0].shape[0]))
    for weight in weights:
        x = mx.tanh(x @ weight)
    return x


def filled(value, size=MIB):
    x = mx.arange(size // 4) + value
    mx.eval(x)
    return x


def crowd_out_everything():
    return [filled(i) for i in range(24)]


@pytest.mark.parametrize("make", [host_weights, gpu_weights])
def test_a_model_of_twice_the_limit_gives_the_same_bits(make):
    expected = np.array(forward(make(32)))
    with room_for(16 * MIB):
        weights = make(32)
        for _ in range(3):
            np.testing.assert_array_equal(np.array(forward(weights)), expected)
        assert mx.get_spilled_memory() >= 16 * MIB
    np.testing.assert_array_equal(np.array(forward(weights)), expected)


@pytest.mark.parametrize("make", [host_weights, gpu_weights])
def test_a_loop_over_layers_fetches_little_more_than_does_not_fit(make, counted):
    with room_for(32 * MIB):
        weights = make(64)
        for _ in range(6):
            mx.eval(forward(weights))
        rounds = [counted(forward(weights)) for _ in range(4)]
    # Spilling the least recently used would fetch all 64 in each round.
    assert 4 * 32 * MIB <= sum(counts["bytes_restored"] for counts in rounds) <= 4 * 38 * MIB


def test_weights_from_a_file_are_never_written_back(tmp_path, counted):
    weights = host_weights(12)
    mx.save_safetensors(tmp_path / "w.safetensors", {str(i): w for i, w in enumerate(weights)})
    with room_for(6 * MIB):
        weights = list(mx.load(tmp_path / "w.safetensors").values())
        mx.eval(forward(weights))
        for _ in range(3):
            counts = counted(forward(weights))
            assert counts["bytes_spilled"] >= 6 * MIB
            assert counts["bytes_copied"] - counts["bytes_restored"] < MIB


def test_idle_arrays_are_spilled_before_those_of_a_loop(counted):
    with room_for(16 * MIB):
        idle = [filled(i) for i in range(12)]
        weights = gpu_weights(12)
        for _ in range(4):
            mx.eval(forward(weights))
        assert counted(forward(weights))["bytes_restored"] == 0
        assert [x[0].item() for x in idle] == list(range(12))


def test_thousands_of_small_arrays_spill_oldest_first_and_come_back(counted):
    with room_for(8 * MIB):
        arrays = [mx.arange(1024) + i for i in range(3000)]
        for array in arrays:
            mx.async_eval(array)
        mx.synchronize()
        assert counted(arrays[-1] + 1)["bytes_restored"] == 0
        firsts = [array[0] + 0 for array in arrays[::7]]
        assert [first.item() for first in firsts] == list(range(0, 3000, 7))


def test_temporaries_spill_when_only_single_steps_fit():
    def gradient():
        x = mx.random.normal((WIDTH, WIDTH), key=mx.random.key(0))
        weight = x.T / WIDTH**0.5

        def loss(x):
            for _ in range(12):
                x = mx.tanh(x @ weight)
            return x.sum()

        return np.array(mx.grad(loss)(x))

    expected = gradient()
    with room_for(48 * MIB if mx.device_info().get("architecture") else 6 * MIB):
        np.testing.assert_array_equal(gradient(), expected)


def test_training_under_a_limit_follows_the_same_losses():
    def losses():
        mx.random.seed(1)
        model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(16)))
        optimizer, x = optimizers.Adam(1e-4), mx.random.normal((4, WIDTH))
        step = nn.value_and_grad(model, lambda: (model(x) - x).square().mean())
        for _ in range(4):
            loss, gradients = step()
            optimizer.update(model, gradients)
            mx.eval(loss, model.parameters(), optimizer.state)
            yield loss.item()

    expected = list(losses())
    with room_for(44 * MIB):
        assert list(losses()) == expected


@pytest.mark.parametrize(
    "program",
    [
        sum,
        lambda xs: mx.stack([x[5] for x in xs]),
        lambda xs: (lambda scale: [x * scale for x in xs])(xs[0].max()),
        lambda xs: optimizers.clip_grad_norm(xs, 1.0),
    ],
    ids=["sum", "stack", "scaling", "clipping"],
)
def test_fusion_makes_no_step_that_cannot_fit(program):
    def results():
        arrays = [x for _, x in tree_flatten([program(gpu_weights(16))])]
        mx.eval(arrays)
        return np.concatenate([np.array(x).ravel() for x in arrays])

    expected = results()
    with room_for(8 * MIB):
        np.testing.assert_allclose(results(), expected, rtol=1e-5)


def test_without_spilling_no_upload_is_made_on_a_guess():
    with room_for(8 * MIB), setting(mx.set_spilling, False):
        source = mx.array(np.ones(3 * MIB // 4, np.float32))
        for is_read in (True, True, True, False):
            result = mx.add(source, 1, stream=mx.cpu)
            mx.eval(result)
            if is_read:
                assert result.max().item() == 2
        mx.synchronize()
        assert filled(1, 6 * MIB)[0].item() == 1


def test_an_update_in_place_of_a_spilled_array_is_kept():
    with room_for(8 * MIB):
        x = mx.array(np.zeros(MIB // 4, np.int32))
        for i in range(4):
            x[i] = i + 1
            mx.eval(x)
            crowd_out_everything()
        assert (x + 0)[:5].tolist() == [1, 2, 3, 4, 0]


def test_a_held_reader_sees_its_value_although_the_host_has_overwritten_it(gate):
    with room_for(8 * MIB):
        x = mx.array(np.ones(MIB // 4, np.int32))
        mx.eval(x.sum())
        held = mx.new_stream(mx.gpu)
        gate.wait(1, held)
        total = mx.sum(x, stream=held)
        mx.async_eval(total)
        with mx.stream(mx.cpu):
            x[:10] = 0
        mx.eval(x)
        crowd_out_everything()
        gate.signal(1)
        assert total.item() == MIB // 4


def test_the_inputs_of_held_work_make_room_for_other_work(gate):
    with room_for(8 * MIB):
        inputs = [filled(i) for i in range(7)]
        held = mx.new_stream(mx.gpu)
        gate.wait(1, held)
        results = [mx.min(x, stream=held) for x in inputs]
        mx.async_eval(results)
        assert filled(5, 7 * MIB)[0].item() == 5
        gate.signal(1)
        assert [x.item() for x in results] == list(range(7))


def test_the_caller_goes_on_while_a_spilled_model_waits_for_its_input(latch):
    with room_for(8 * MIB):
        weights = gpu_weights(16)
        x = through(latch, mx.ones((1, WIDTH), stream=mx.cpu))
        for weight in weights:
            x = x @ weight
        mx.async_eval(x)
        assert not x.is_ready()
        latch.opened.set()
        assert np.isfinite(np.array(x)).all()


def test_a_spilled_array_is_read_without_any_room():
    with room_for(8 * MIB):
        x = filled(3, 4 * MIB)
        others = crowd_out_everything()
        with setting(mx.set_memory_limit, 0):
            assert np.array(x)[-1] == MIB + 2
            assert mx.max(others[0], stream=mx.cpu).item() == MIB // 4 - 1


def test_only_a_step_that_cannot_fit_fails_and_says_the_sizes():
    with room_for(8 * MIB):
        a, b = filled(1, 3 * MIB), filled(2, 3 * MIB)
        with pytest.raises(MemoryError, match=rf"needs {9 * MIB} bytes.*allows {8 * MIB}"):
            mx.eval(a + b)
        assert a.max().item() + 1 == b.max().item()


def test_spilling_can_be_switched_off():
    with room_for(8 * MIB), setting(mx.set_spilling, False):
        with pytest.raises(MemoryError):
            crowd_out_everything()
        assert filled(7)[0].item() == 7


def test_an_array_that_is_kept_stays_until_it_is_let_go(counted):
    with room_for(8 * MIB):
        kept = {"made there": filled(1, 2 * MIB), "uploaded": host_weights(1)}
        mx.keep_on_gpu(kept)
        others = crowd_out_everything()
        assert counted(kept["made there"].max(), kept["uploaded"][0].max())["bytes_restored"] == 0
        with pytest.raises(MemoryError, match=f"{3 * MIB} of them exported or kept"):
            filled(0, 6 * MIB)
        mx.keep_on_gpu(kept, keep=False)
        assert filled(0, 6 * MIB)[1].item() == others[0][1].item() == 1


def test_an_export_brings_an_array_back_for_good(counted):
    with room_for(8 * MIB):
        x = filled(9)
        others = crowd_out_everything()
        loan = mx.from_dlpack(x)
        others += crowd_out_everything()
        assert counted(x.min())["bytes_restored"] == 0
        assert loan.min().item() == 9


@pytest.mark.parametrize("pinned_limit", [0, 12 * MIB, 256 * MIB])
def test_pinned_memory_stays_within_its_limit(pinned_limit):
    expected = np.array(forward(gpu_weights(12, 1024)))
    gc.collect()
    mx.synchronize()
    mx.clear_cache()
    before = mx.get_pinned_memory()
    with setting(mx.set_pinned_limit, before + pinned_limit), room_for(24 * MIB):
        weights = gpu_weights(12, 1024)
        for _ in range(3):
            np.testing.assert_array_equal(np.array(forward(weights)), expected)
        pinned = mx.get_pinned_memory() - before
    # Staging takes two blocks of 4 MiB for each of the tasks in flight, whatever the limit.
    assert min(pinned_limit, 24 * MIB) <= pinned <= pinned_limit + 18 * MIB


def test_spilling_warns_once_and_the_environment_can_forbid_it(run_python, monkeypatch):
    program = """
        mx.set_memory_limit(4 << 20)
        try:
            mx.eval([mx.arange(1 << 18) + i for i in range(16)])
        except MemoryError:
            print("refused")
    """
    done = run_python(program)
    assert (done.stdout, done.stderr.count("spill to the host")) == ("", 1)
    monkeypatch.setenv("MLX_LIKE_SPILL", "0")
    done = run_python(program)
    assert (done.stdout, done.stderr) == ("refused\n", "")


def test_a_forked_child_reads_a_host_array_whose_pages_are_locked(run_python):
    done = run_python("""
        import os, numpy as np
        mx.set_memory_limit(20 << 20)
        weights = [mx.array(np.full(2 << 20, i, np.int32)) for i in range(4)]
        for _ in range(3):
            assert [w.max().item() for w in weights] == [0, 1, 2, 3]
        assert mx.get_pinned_memory() >= 16 << 20
        if (child := os.fork()) == 0:
            os._exit(sum(mx.min(w, stream=mx.cpu).item() for w in weights))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """)
    assert done.stdout == "6\n"


@pytest.mark.parametrize("make", [host_weights, gpu_weights])
def test_results_that_take_over_spilled_inputs_keep_their_own_values(make):
    expected = [np.array(weight) * 8 for weight in make(24)]
    with room_for(8 * MIB):
        weights = make(24)
        for _ in range(3):
            weights = [weight * 2 for weight in weights]
            mx.async_eval(weights)
        np.testing.assert_array_equal(weights, expected)


def test_the_limits_free_the_cache_while_values_are_spilled():
    def leave_cached(size):
        mx.eval(mx.arange(size // 4) + 1)
        mx.synchronize()

    with room_for(6 * MIB):
        spilled = gpu_weights(12)
    leave_cached(24 * MIB)
    cached = mx.get_cache_memory()
    with setting(mx.set_memory_limit, 16 * MIB), pytest.raises(MemoryError):
        leave_cached(24 * MIB)
    assert mx.get_cache_memory() <= cached - 23 * MIB

    with setting(mx.set_cache_limit, MIB):
        cached = mx.get_cache_memory()
        leave_cached(24 * MIB)
        leave_cached(4)
        assert mx.get_cache_memory() < cached + 8 * MIB
    assert len(spilled) == 12
