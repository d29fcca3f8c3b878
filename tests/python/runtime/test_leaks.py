"""What nobody needs any more is given back, and no cost outgrows its job."""

import copy
import gc
import io
import threading
import weakref
from functools import partial
from pathlib import Path

import mlx_like.core as mx
import numpy as np
import pytest

import mlx_like.nn as nn
from conftest import PATIENCE, eventually, through

MIB = 1 << 20


def settled_memory():
    gc.collect()
    mx.synchronize()
    return mx.get_active_memory()


def peak_of(*arrays):
    before = settled_memory()
    mx.reset_peak_memory()
    mx.eval(arrays)
    return max(mx.get_peak_memory(), before) - before


@pytest.mark.parametrize("make_copy", [mx.contiguous, mx.array, copy.copy, copy.deepcopy])
@pytest.mark.parametrize("evaluated", ["nothing", "the whole", "the slice"])
def test_a_copy_of_a_slice_lets_go_of_the_whole(device, make_copy, evaluated):
    before, kept = settled_memory(), []
    for i in range(4):
        chunk = mx.cumsum(mx.full((1, 1024, 1024), i, mx.float32), axis=1)
        part = chunk[:, -2:]
        mx.eval({"nothing": [], "the whole": chunk, "the slice": part}[evaluated])
        kept.append(make_copy(part))
        mx.eval(kept)
    del chunk, part
    assert settled_memory() - before == 4 * 8192
    assert kept[3][0, :, 0].tolist() == [3 * 1023, 3 * 1024]


def test_a_copy_of_most_of_an_array_shares_its_memory(device):
    whole = mx.arange(MIB)
    mx.eval(whole)
    assert peak_of(mx.contiguous(whole[1:]), mx.array(whole[1:])) == 0


@pytest.mark.parametrize("keeps", ["nothing", "the result", "the exception"])
def test_a_host_call_that_raises_lets_go_of_its_inputs(keeps):
    def refuse(view):
        try:
            (lambda inner: inner[MIB])(view)
        except IndexError as error:
            raise ValueError("no") from error

    with mx.stream(mx.cpu):
        before, kept = settled_memory(), []
        for _ in range(5):
            (result,) = mx.host_call(refuse, [mx.ones(MIB)], [()], [mx.int32])
            with pytest.raises(ValueError, match="no") as caught:
                mx.eval(result)
            kept.append({"nothing": 0, "the result": result, "the exception": caught}[keeps])
        assert eventually(lambda: settled_memory() - before < MIB)


def test_an_exception_that_carries_the_inputs_goes_with_the_result():
    def refuse(view):
        raise ValueError(view)

    with mx.stream(mx.new_stream(mx.cpu)):
        before = settled_memory()
        for _ in range(5):
            with pytest.raises(ValueError, match="1"):
                mx.eval(through(refuse, mx.ones(MIB), mx.default_stream(mx.cpu)))
        assert eventually(lambda: settled_memory() - before < MIB)


class FailedLoader:
    """It holds results that have failed, with an exception that refers back to it."""

    WAYS = ("method", "closure", "attribute", "argument")

    def __init__(self, way):
        call = (lambda: self.load(way)) if way == "closure" else partial(self.load, way)
        (self.batch,) = mx.host_call(call, [], [(2,)], [mx.int32])
        self.derived = self.batch + 1
        with pytest.raises(AttributeError):
            mx.eval(self.derived)

    def load(self, way):
        if way == "attribute":
            return self.missing
        raise AttributeError(self if way == "argument" else "missing")


def collect_failures():
    mx.synchronize(mx.cpu)
    mx.synchronize()
    return gc.collect() >= 0


@pytest.mark.parametrize("way", FailedLoader.WAYS)
def test_an_object_that_holds_the_failure_of_its_own_method_is_freed(device, way):
    alive = weakref.ref(FailedLoader(way))
    assert eventually(lambda: collect_failures() and alive() is None)


@pytest.mark.parametrize("way", FailedLoader.WAYS)
@pytest.mark.parametrize("kept", [lambda x: x, lambda x: x[1:], lambda x: x * 2])
def test_a_failure_that_somebody_can_reach_keeps_its_exception(device, way, kept):
    mx.async_eval(held := kept(FailedLoader(way).batch))
    collect_failures()
    with pytest.raises(AttributeError):
        mx.eval(held)


def test_an_object_that_holds_an_exporter_of_its_own_method_is_freed(tmp_path):
    model = nn.Linear(2, 2)
    vars(model)["exporter"] = mx.exporter(tmp_path / "model.mlxfn", model.__call__)
    model.exporter(mx.ones(2))
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None
    assert mx.import_function(tmp_path / "model.mlxfn")(mx.ones(2))[0].shape == (2,)


class Loader:
    """Each way leaves it with a pending graph, or a recording, that calls its own method."""

    WAYS = ("result", "derived", "several", "recording", "shapeless", "captured", "rule")

    def __init__(self, way):
        self.value = 3
        if way == "rule":
            marker = mx.custom_function(lambda x: x)
            marker.vjp(lambda x, cotangent, output: cotangent * self.value)
            (self.batch,), _ = mx.vjp(marker, [mx.full(1, 3.0)], [mx.ones(1)])
        elif way in ("recording", "shapeless"):
            self.step = mx.compile(lambda: self.loaded()[0], shapeless=way == "shapeless")
            self.batch = self.step()
        elif way == "captured":
            self.first = self.loaded()[0]
            self.step = mx.compile(lambda: self.first + 0)
            self.batch = self.step()
        elif way == "several":
            self.batch, self.others = (both := self.loaded())[0], {"all": both}
        else:
            self.batch = self.loaded()[0] if way == "result" else sum(self.loaded())

    def load(self):
        return self.value, 0

    def loaded(self):
        return mx.host_call(self.load, [], [(), ()], [mx.int32] * 2)


@pytest.mark.parametrize("way", Loader.WAYS)
def test_an_object_that_holds_a_pending_call_of_its_own_method_is_freed(way):
    alive = weakref.ref(Loader(way))
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("way", Loader.WAYS)
@pytest.mark.parametrize("kept", [lambda x: x, lambda x: x.batch, lambda x: x.batch + 0])
def test_a_pending_call_that_somebody_can_reach_survives_a_collection(way, kept):
    held = kept(Loader(way))
    gc.collect()
    assert getattr(held, "batch", held).item() == 3


TRANSFORMS = {
    "plain": lambda f: f,
    "vmap": mx.vmap,
    "checkpoint": mx.checkpoint,
    "compile": mx.compile,
    "jvp": lambda f: lambda x: mx.jvp(f, [x], [x])[0][0],
}


class Layer:
    """Its output comes through two transforms from something that refers back to it."""

    WAYS = ("rule", "argument", "keyword", "result", "host call")

    def __init__(self, way, inner, outer):
        self.way, self.slope = way, 3
        # The transformed function goes, and leaves only the graph.
        function = TRANSFORMS[outer](TRANSFORMS[inner](self.marked))
        (self.output,), _ = mx.vjp(function, [mx.ones((2, 2))], [mx.ones((2, 2))])

    def marked(self, x):
        if self.way == "host call":
            return x * mx.host_call(lambda: self.slope, [], [()], [mx.float32])[0]
        marker = mx.custom_function(lambda x, owner=None: (3 * x, owner))
        if self.way == "rule":
            marker.vjp(lambda x, cotangents, outputs: self.slope * cotangents[0])
            marker.jvp(lambda x, tangent: self.slope * tangent)
            return marker(x)[0]
        if self.way == "result":
            marker = mx.custom_function(lambda x: (3 * x, self))
        marker.vjp(lambda primals, cotangents, outputs, owner=None: 3 * cotangents[0])
        calls = {"argument": lambda: marker(x, self), "keyword": lambda: marker(x, owner=self)}
        return calls.get(self.way, lambda: marker(x))()[0]


@pytest.mark.parametrize("outer", TRANSFORMS)
@pytest.mark.parametrize("inner", TRANSFORMS)
@pytest.mark.parametrize("way", Layer.WAYS)
def test_a_cycle_through_any_transforms_lasts_as_long_as_its_result(way, inner, outer):
    alive = weakref.ref(Layer(way, inner, outer))
    kept = Layer(way, inner, outer).output
    gc.collect()
    assert alive() is None
    assert kept.tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("way", Layer.WAYS)
def test_a_cycle_through_a_recording_lasts_as_long_as_its_function(way, transform):
    def with_step():
        layer = Layer(way, "plain", "plain")
        layer.step = mx.compile(TRANSFORMS[transform](layer.marked))
        layer.step(mx.ones((2, 2)))
        return layer

    alive, step = weakref.ref(with_step()), with_step().step
    gc.collect()
    assert alive() is None
    assert mx.grad(lambda x: step(x).sum())(mx.ones((2, 2))).tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("way", Layer.WAYS)
def test_rules_survive_a_collection_before_the_backward_pass(way, transform):
    def loss(x):
        y = TRANSFORMS[transform](Layer(way, "plain", "plain").marked)(x)
        gc.collect()
        return y.sum()

    assert mx.grad(loss)(mx.ones((2, 2))).tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize("use", [mx.array.item, lambda batch: batch], ids=["reads", "keeps"])
def test_a_finaliser_may_use_a_pending_call_of_its_own_object(use):
    class Flushing(Loader):
        def __del__(self):
            seen.append(use(self.batch))

    seen = []
    Flushing("result")
    gc.collect()
    assert [int(batch) for batch in seen] == [3]


def test_a_queued_call_survives_a_collection_of_its_owner(gate):
    gate.wait(1, mx.cpu)
    loader = Loader("result")
    mx.async_eval(loader.batch)
    batch = loader.batch
    del loader
    gc.collect()
    gate.signal(1)
    assert batch.item() == 3


def test_a_parameter_that_nothing_uses_gains_no_chain_of_tracers():
    model = nn.Linear(2, 2)
    model.unused = mx.ones(3)
    step = nn.value_and_grad(model, lambda: model(mx.ones(2)).sum())

    def graph_after(calls):
        for _ in range(calls):
            step()
        mx.export_to_dot(text := io.StringIO(), model.unused)
        return text.getvalue().count("->")

    assert graph_after(2) == graph_after(50)


def test_a_dropped_stream_that_waits_for_a_dropped_event_ends(device):
    def threads():
        return {task.name for task in Path("/proc/self/task").iterdir()}

    event, stream = mx.Event(), mx.new_stream(device)
    name = f"{stream} is held"
    event.wait(stream=stream)
    behind = mx.arange(3, stream=stream)
    mx.async_eval(behind)
    running = threads()
    assert eventually(lambda: name in mx.stream_report())
    del event, stream
    with pytest.raises(RuntimeError, match="before this work was launched"):
        mx.eval(behind)
    assert eventually(lambda: name not in mx.stream_report() and running - threads())


def test_a_signal_that_is_queued_outlives_its_event(device, gate):
    event, waiter, signaller = mx.Event(), mx.new_stream(device), mx.new_stream(device)
    gate.wait(1, signaller)
    event.signal(1, signaller)
    event.wait(1, waiter)
    behind = mx.arange(3, stream=waiter)
    mx.async_eval(behind)
    del event, waiter
    with pytest.raises(TimeoutError):
        gate.synchronize(timeout=0.6)  # The waiter looks at its event several times meanwhile.
    gate.signal(1)
    assert behind.tolist() == [0, 1, 2]


def test_the_plans_of_dropped_streams_crowd_out_no_others(counted):
    x = mx.arange(3)
    mx.eval(x)
    counted(mx.cumsum(x) * 7)
    for _ in range(1100):  # More than the cache holds.
        mx.eval(mx.negative(x, stream=mx.new_stream(mx.cpu)))
    assert counted(mx.cumsum(x) * 7)["plan_misses"] == 0


def test_clear_cache_returns_the_slabs_of_small_arrays(run_python):
    run_python("""
        arrays = [mx.arange(size) for size in (10, 100, 1000, 10000)]
        mx.eval(arrays)
        del arrays
        mx.synchronize()
        assert mx.get_cache_memory() > 0
        mx.clear_cache()
        assert mx.get_cache_memory() == 0
        assert mx.arange(100).sum().item() == 4950
    """)


@pytest.mark.parametrize("term_first", [True, False])
def test_a_long_sum_keeps_few_of_its_terms(device, term_first):
    def peak(count):
        rows = [mx.full((512, 2), i, mx.float32) for i in range(count)]
        mx.eval(rows)
        total = mx.zeros((512, 512))
        for x in rows:
            total = x @ x.T + total if term_first else total + x @ x.T
        bytes_used = peak_of(total)
        assert total[0, 0].item() == sum(2 * i * i for i in range(count))
        return bytes_used

    assert peak(200) < 50 * MIB


@pytest.mark.parametrize("term_first", [True, False])
def test_accumulated_gradients_keep_few_of_their_micro_batches(device, term_first):
    weights = [mx.ones((256, 256)) for _ in range(4)]
    mx.eval(weights)

    def loss(weights, x):
        for weight in weights:
            x = mx.tanh(x @ weight)
        return x.sum()

    sums = [mx.zeros_like(weight) for weight in weights]
    for i in range(200):
        pairs = zip(mx.grad(loss)(weights, mx.full((2, 256), i / 1e5)), sums, strict=True)
        sums = [g + total if term_first else total + g for g, total in pairs]
    del pairs
    assert peak_of(sums) < 50 * MIB


def test_a_producer_waits_for_a_slower_consumer_and_the_caller_does_not():
    producer, consumer = mx.new_stream(mx.cpu), mx.new_stream(mx.cpu)
    turns, totals = threading.Semaphore(0), []

    def consume(view):
        assert turns.acquire(timeout=PATIENCE)
        return view[:1].copy()

    with mx.stream(mx.cpu):
        limit = mx.set_memory_limit(settled_memory() + 40 * MIB)
        try:
            # The producer starts once everything is queued, and could then run far ahead.
            (start := mx.Event()).wait(1, producer)
            for i in range(40):
                batch = mx.full(MIB, i, mx.float32, stream=producer)
                totals += mx.host_call(consume, [batch], [(1,)], [mx.float32], consumer)
                del batch
                mx.async_eval(totals[-1])
            start.signal(1)
            for total in totals:
                turns.release()
                mx.eval(total)
        finally:
            start.signal(1)
            turns.release(40)
            mx.set_memory_limit(limit)
    assert np.concatenate(totals).tolist() == list(range(40))


def test_a_producer_does_not_wait_for_a_consumer_that_an_event_holds(gate):
    producer, consumer = mx.new_stream(mx.cpu), mx.new_stream(mx.cpu)
    gate.wait(1, consumer)
    with mx.stream(mx.cpu):
        limit = mx.set_memory_limit(settled_memory() + 64 * MIB)
        try:
            for i in range(12):
                mx.async_eval(mx.sum(mx.full(MIB, i, stream=producer), stream=consumer))
            mx.synchronize(producer)
        finally:
            mx.set_memory_limit(limit)
    assert not gate.is_signaled()


def test_depends_of_two_lists_has_an_edge_or_two_for_each_array():
    inputs, others = ([mx.arange(2) + i for i in range(50)] for _ in range(2))

    def edges(arrays):
        mx.export_to_dot(text := io.StringIO(), arrays)
        return text.getvalue().count("->")

    assert edges(mx.depends(inputs, others)) - edges([inputs, others]) < 10 * 50


def test_each_of_many_inputs_waits_for_all_of_many_dependencies(device, gate):
    held = mx.new_stream(device)
    gate.wait(1, held)
    others = [mx.arange(3), mx.arange(3, stream=held)]
    tied = mx.depends([mx.ones(2), mx.zeros(2)], others)
    mx.async_eval(tied)
    assert not any(array.is_ready() for array in tied)
    gate.signal(1)
    assert [array.tolist() for array in tied] == [[1, 1], [0, 0]]
    assert all(array.is_ready() for array in others)
