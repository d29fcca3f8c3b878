"""Streams that have some of a GPU's multiprocessors to themselves."""

import itertools

import mlx_like.core as mx
import pytest
import torch
from gpu_peers import assert_all, isolated, needs_gpu, slow_array

pytestmark = needs_gpu
COUNTS = [[16] * 3, [8, 16, 24], [32], [8] * 4, [1, 2, 3, 4], [7, 8, 9, 10], [15, 16, 17, 18]]
# Blocks that linger, and are too many for one wave, visit every multiprocessor that they may.
VISIT = r"""
extern "C" __global__ void visit(int* seen) {
  unsigned id;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
  seen[id] = 1;
  for (long long start = clock64(); clock64() - start < 20000;) {}
}
"""


@pytest.fixture
def split():
    """Empties the lists afterwards, since a failure's traceback would keep the split alive."""
    made = []

    def call(function, *arguments):
        streams, resources = function(torch.device("cuda:0"), *arguments)
        made.append(streams)
        return streams, [resource.sm_count for resource in resources]

    yield call
    for streams in made:
        streams.clear()


def multiprocessors_of(stream):
    cupy = pytest.importorskip("cupy")
    seen = cupy.zeros(1024, cupy.int32)
    kernel = cupy.RawKernel(VISIT, "visit")
    kernel((1,), (1,), (seen.copy(),))
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream.from_external(stream) as theirs:
        kernel((1024,), (1024,), (seen,))
        theirs.synchronize()
    return set(seen.get().nonzero()[0].tolist())


def check(streams, granted, asked):
    least, alignment = mx.cuda.sm_count_constraint(*torch.cuda.get_device_capability())
    assert len(streams) == len(granted) == len(asked) + 1, granted
    assert sum(granted) <= torch.cuda.get_device_properties(0).multi_processor_count, granted
    for got, wanted in zip(granted, asked, strict=False):
        assert got >= max(wanted, least), granted
        assert got % alignment == 0, granted

    # Small integers, so that the product is exact until it is rounded.
    a, b = torch.randint(-2, 3, (2, 4096, 4096), device="cuda").bfloat16()
    expected = (a.float() @ b.float()).bfloat16()
    for i in range(len(streams)):
        product = mx.matmul(mx.from_dlpack(a), mx.from_dlpack(b), stream=streams[i])
        assert torch.equal(torch.from_dlpack(product), expected), f"partition {i} of {granted}"

    used = [multiprocessors_of(stream) for stream in streams]
    assert [len(ids) for ids in used] == granted
    assert all(x.isdisjoint(y) for x, y in itertools.combinations(used, 2)), used


@pytest.mark.parametrize("groups", [1, 2, 3])
@pytest.mark.parametrize("count", [16, 32])
def test_equal_groups_are_aligned_disjoint_and_right(split, groups, count):
    check(*split(mx.cuda.split_device, groups, count), [count] * groups)


@pytest.mark.parametrize("counts", COUNTS, ids=str)
def test_given_counts_are_aligned_disjoint_and_right(split, counts):
    check(*split(mx.cuda.split_device_by_sm_count, counts), counts)


def test_more_than_the_device_has_is_refused(split):
    with pytest.raises(RuntimeError, match=r"SM|multiprocessor"):
        split(mx.cuda.split_device, 64, 64)
    with pytest.raises(RuntimeError, match=r"SM|multiprocessor"):
        split(mx.cuda.split_device_by_sm_count, [8, 4096])


def test_a_second_split_is_refused_until_the_first_is_dropped(split):
    streams, granted = split(mx.cuda.split_device, 1, 16)
    with pytest.raises(RuntimeError, match=r"split|partition"):
        split(mx.cuda.split_device, 1, 16)
    streams.clear()
    assert split(mx.cuda.split_device, 1, 16)[1] == granted


@isolated
def test_ops_events_replay_and_torch_work_on_the_smallest_partition():
    (small, rest), _ = mx.cuda.split_device(0, 1, 1)
    for step in range(8):
        with mx.stream(rest):
            late, value = slow_array()
        with mx.stream(small):
            rows = mx.broadcast_to(late - value + step, (1024, late.size))
            total = (mx.softmax(rows, axis=1) * rows).sum() + rows.max()
        event = mx.Event()
        mx.async_eval(total)
        event.signal(1, small)
        event.synchronize(timeout=30)
        assert total.item() == pytest.approx(1025 * step, rel=1e-5)

    with torch.cuda.stream(torch.cuda.ExternalStream(small.__cuda_stream__()[1])):
        assert_all(torch.from_dlpack(late) + 1, value + 1)


def test_a_custom_kernel_stays_in_its_partition(split):
    streams, _ = split(mx.cuda.split_device, 1, 16)
    source = 'unsigned id; asm volatile("mov.u32 %0, %%smid;" : "=r"(id)); ids[blockIdx.x] = id;'
    (ids,) = mx.fast.cuda_kernel("where", ["unused"], ["ids"], source)(
        inputs=[mx.zeros(1)],
        output_shapes=[(4096,)],
        output_dtypes=[mx.uint32],
        grid=(4096, 1, 1),
        threadgroup=(1, 1, 1),
        stream=streams[0],
    )
    assert set(ids.tolist()) <= multiprocessors_of(streams[0])
