"""Living beside other work: in a partition of the GPU, and inside a torch program."""

import importlib.util
import statistics
import time
from collections.abc import Callable

import mlx_like.core as mx
import numpy as np

from benchmarks.harness import ROUNDS, Report, duration

SIZE, PRODUCTS, SHORT_SMS = 8192, 200, 16


def contend(bulk: mx.Stream, urgent: mx.Stream) -> tuple[float, float, float]:
    """The products' FLOP/s, and the median and p99 seconds of a short op beside them."""
    # Random bits draw more power than constants, as real data does.
    a, b = (mx.random.normal((SIZE, SIZE), dtype=mx.bfloat16) for _ in range(2))
    rows = mx.ones((16, 4096))
    mx.eval(a, b, rows)

    def queue_products(count: int) -> mx.array:
        for _ in range(count):
            product = mx.matmul(a, b.T, stream=bulk)
            mx.async_eval(product)
        return product

    def short_op() -> mx.array:
        result = mx.softmax(rows, axis=1, stream=urgent)
        mx.eval(result)
        return result

    mx.eval(queue_products(4), [short_op() for _ in range(8)])
    start = time.perf_counter()
    last, latencies = queue_products(PRODUCTS), list[float]()
    while not latencies or not last.is_ready():
        before = time.perf_counter()
        result = short_op()
        latencies.append(time.perf_counter() - before)
    seconds = time.perf_counter() - start

    np.testing.assert_allclose(np.array(result), 1 / 4096, rtol=1e-5)
    left, right, actual = (np.array(x.astype(mx.float32)) for x in (a[:8], b[:8], last[:8, :8]))
    np.testing.assert_allclose(actual, left @ right.T, rtol=1e-2, atol=0.1)
    median, p99 = np.percentile(latencies, [50, 99])
    return 2 * SIZE**3 * PRODUCTS / seconds, float(median), float(p99)


def partitions(report: Report) -> None:
    report.heading(f"A short op beside back-to-back bf16 products of {SIZE}^3")
    (small, large), resources = mx.cuda.split_device(0, 1, SHORT_SMS)
    split = " and ".join(str(resource.sm_count) for resource in resources) + " SMs"
    pairs = {"plain streams": (mx.new_stream(mx.gpu), mx.new_stream(mx.gpu)), split: (large, small)}
    # The two take turns, so that heat falls on both alike.
    rounds = [[contend(*pair) for pair in pairs.values()] for _ in range(3)]
    medians = np.median(rounds, axis=0)
    for name, (rate, median, p99) in zip(pairs, medians, strict=True):
        remark = f"p99; median {duration(median)}; products at {rate / 1e12:.0f} TFLOP/s"
        report.line(name, duration(p99), remark)
    kept, _, tail = medians[1] / medians[0]
    report.line("the partition's p99 is lower by", f"{1 / tail:.1f}x")
    report.line("its products keep", f"{kept:.1%}", "of their rate")


def round_trip(report: Report) -> None:
    report.heading("torch to us to torch with one op between, host time")
    calls = 500
    if "torch" not in report.peers or importlib.util.find_spec("torch") is None:
        report.line("torch", "absent")
        return
    torch = importlib.import_module("torch")
    tensor = torch.arange(1024.0, device="cuda")

    def host_time(step: Callable[[], object]) -> float:
        times = []
        for _ in range(1 + ROUNDS):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(calls):
                step()
            times.append((time.perf_counter() - start) / calls)
        return statistics.median(times[1:])

    def scope() -> None:
        with mx.cuda.use_torch_stream():
            pass

    def bare() -> object:
        return torch.from_dlpack(mx.from_dlpack(tensor) + 1)

    def whole() -> object:
        with mx.cuda.use_torch_stream():
            return torch.from_dlpack(mx.from_dlpack(tensor) + 1)

    def by_capsule() -> object:
        with mx.cuda.use_torch_stream():
            return torch.from_dlpack((mx.from_dlpack(tensor) + 1).__dlpack__(stream=-1))

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        for step in (whole, by_capsule, bare):
            torch.testing.assert_close(step(), tensor + 1)
        total = host_time(whole)
        report.line("all of it, in a new scope each time", duration(total))
        report.line("  the scope", duration(host_time(scope)))
        with mx.cuda.use_torch_stream():
            x, handle = mx.from_dlpack(tensor), mx.cuda.get_raw_stream(0)
            y = x + 1

            def export() -> object:
                y.__dlpack_device__()
                return y.__dlpack__(stream=handle, max_version=(1, 0))

            report.line("  mx.from_dlpack", duration(host_time(lambda: mx.from_dlpack(tensor))))
            report.line("  the op, launched", duration(host_time(lambda: mx.async_eval(x + 1))))
            ours = host_time(export)
            report.line("  our export", duration(ours))
            theirs = host_time(lambda: torch.from_dlpack(y)) - ours
            report.line("  torch.from_dlpack's own share", duration(theirs))
            report.line("all of it, in one open scope", duration(host_time(bare)))
        report.line("all of it, giving torch a capsule", duration(host_time(by_capsule)))
        report.line("all of it, on our own stream", duration(host_time(bare)))
        report.line("the op in torch alone", duration(host_time(lambda: tensor + 1)))
