"""The CUDA plugin on cards that are not at hand, under the stand-in driver of tests/driver."""

import os
import random
import re
from pathlib import Path
from typing import NamedTuple

import pytest

import kernel_families
import new_lengths
from conftest import PATIENCE
from libraries import build_library

KIB = 1024
# By compute capability: the shared memory of a block, and the threads of a multiprocessor.
CARDS = {
    80: (163 * KIB, 2048),
    86: (99 * KIB, 1536),
    89: (99 * KIB, 1536),
    90: (227 * KIB, 2048),
    100: (227 * KIB, 2048),
    120: (99 * KIB, 1536),
    121: (99 * KIB, 1536),
}
# Each of a multiprocessor's four parts has so many for its warps, and hands them out by 256.
REGISTERS_OF_A_PART = 16384
MOST_SPILLED_BYTES = 256
# Stand-ins that take no time.
IDLE_LIBRARIES = ("libnvrtc.so.13", "libcublasLt.so.13")


class Launch(NamedTuple):
    threads: int
    max_threads: int
    registers: int
    shared_bytes: int
    local_bytes: int

    def registers_of_a_part(self):
        return -(-self.threads // 128) * -(-self.registers // 8) * 256


@pytest.fixture
def run_on(run_python, monkeypatch):
    """Runs a program on a card, and gives what it and the driver print."""
    if "MLX_LIKE_BACKEND" in os.environ:
        pytest.skip("it tests the CUDA plugin")
    core = Path(re.search(r"/.*/libmlx_like\.so.*", Path("/proc/self/maps").read_text())[0])
    driver = core.parent / "stand_in" / "libcuda.so.1"
    if not driver.exists():
        pytest.skip("the stand-in driver was not built")

    def run(capability, source, integrated=False, acts_as="", idle=False, preloaded=()):
        shared_bytes, threads = CARDS[capability]
        monkeypatch.setenv("STAND_IN_CARD", f"{capability} {shared_bytes} {threads} {integrated:d}")
        libraries = [driver, *(driver.with_name(name) for name in IDLE_LIBRARIES if idle)]
        monkeypatch.setenv("LD_PRELOAD", " ".join(map(str, [*libraries, *preloaded])))
        monkeypatch.setenv("MLX_LIKE_ACT_AS", acts_as)
        monkeypatch.delenv("MLX_LIKE_PINNED_EVENTS", raising=False)
        return run_python(source).stdout

    return run


def launches_in(text):
    return [Launch(*map(int, line.split())) for line in re.findall(r"(?m)^launch (.*)", text)]


@pytest.mark.parametrize("capability", CARDS)
def test_every_kernel_family_fits_the_card(run_on, capability):
    source = f"import runpy; runpy.run_path({kernel_families.__file__!r}, run_name='__main__')"
    reports = run_on(capability, source).split("family ")[1:]
    for name, report in zip(kernel_families.families_of(f"sm_{capability}"), reports, strict=True):
        assert launches_in(report), name
        for launch in launches_in(report):
            assert launch.threads <= launch.max_threads, name
            assert launch.registers_of_a_part() <= REGISTERS_OF_A_PART, name
            assert launch.shared_bytes <= CARDS[capability][0], name
            assert launch.local_bytes <= MOST_SPILLED_BYTES, name


def test_a_card_that_acts_as_another_launches_its_kernels(run_on):
    source = """
        x = mx.array([[[[0.0] * 256] * 256]], mx.bfloat16)
        mx.eval(mx.fast.scaled_dot_product_attention(x, x, x, scale=1))
    """

    def shapes(*card, **options):
        launches = launches_in(run_on(*card, source, **options))
        return [(launch.threads, launch.shared_bytes) for launch in launches]

    assert shapes(90, acts_as="8.6") == shapes(86) != shapes(90)


@pytest.mark.parametrize("integrated", [False, True])
def test_an_integrated_card_uses_available_memory_and_never_spills(run_on, integrated):
    source = """
        mx.set_memory_limit(10 << 20)
        kept = []
        try:
            for value in range(4):
                kept.append(mx.arange(1 << 20) + value)
                mx.eval(kept[-1])
        except MemoryError:
            print("full after", len(kept) - 1)
        print("spilled", mx.get_spilled_memory() > 0)
    """
    report = run_on(121, source, integrated=integrated)
    assert report.endswith("full after 2\nspilled False\n" if integrated else "spilled True\n")


A_SYSTEM = r"""
    #include <fcntl.h>
    #include <string.h>
    #include <unistd.h>
    int access(const char* path, int mode) {
      return strcmp(path, "/dev/dxg") == 0 ? IS_WSL - 1 : faccessat(AT_FDCWD, path, mode, 0);
    }
"""


@pytest.mark.parametrize("is_wsl", [False, True])
def test_under_wsl_a_query_follows_the_launches(run_on, tmp_path, is_wsl):
    system = build_library(tmp_path / "system.so", A_SYSTEM, f"-DIS_WSL={is_wsl:d}")
    report = run_on(86, "mx.eval(mx.exp(mx.array([1.0] * 64)))", preloaded=[system])
    assert "query" in report.rpartition("launch")[2] if is_wsl else "query" not in report


def test_a_replayed_graph_has_the_scalars_of_its_own_run(run_on, monkeypatch):
    monkeypatch.setenv("STAND_IN_SHOWS_GRAPHS", "1")
    runs = [(70001, 70002)] * 6 + [(70003, 70002), (70003, 70004), (70003, 70004), (70001, 70002)]
    source = f"""
        x = mx.array([1] * 64)
        for first, second in {runs}:
            y = mx.cumsum(mx.cumsum(mx.cumsum(mx.cumsum(x) + first) + second) + x)
            mx.eval(y)
    """
    graphs = re.findall(r"(?m)^graph (.*)", run_on(90, source))
    found = [tuple(map(int, re.findall(r"\b7000\d\b", graph))) for graph in graphs]
    assert found == runs[3:]


def test_a_batch_that_needs_another_size_of_cluster_gets_a_new_graph(run_on, monkeypatch):
    monkeypatch.setenv("STAND_IN_SHOWS_GRAPHS", "1")
    batches = [2] * 5 + [64, 65, 3]
    source = f"""
        for batch in {batches}:
            x = cache = mx.array([[[[0.0] * 16] * 2] * 2] * batch, mx.bfloat16)
            for _ in range(4):
                x = mx.fast.scaled_dot_product_attention(x, cache, cache, scale=1)
            mx.eval(x)
    """
    assert len(re.findall(r"(?m)^graph ", run_on(90, source))) == len(batches) - 3


@pytest.mark.parametrize("capability", [86, 90])
def test_one_plan_serves_the_lengths_that_go_to_cudnn_and_replays_the_others(
    run_on, monkeypatch, tmp_path, capability
):
    monkeypatch.setenv("STAND_IN_SHOWS_GRAPHS", "1")
    # It has no function, so the runs that are meant for it fall back on our kernels.
    cudnn = build_library(tmp_path / "libcudnn.so.9", "int unused;", "-Wl,-soname,libcudnn.so.9")
    source = """
        def attend(x):
            for _ in range(4):
                x = mx.fast.scaled_dot_product_attention(x, x, x, scale=1)
            return x

        for length in [4100] * 4 + [4096, 4104, 4224, 3968, 4096]:
            x = mx.zeros((1, 32, length, 64), mx.bfloat16) + 1
            mx.eval(x)
            before = mx.counters()["plan_misses"]
            print("run", flush=True)
            mx.eval(attend(x))
            print("misses", mx.counters()["plan_misses"] - before, flush=True)
    """
    runs = run_on(capability, source, idle=True, preloaded=[cudnn]).split("run\n")[5:]
    assert all("misses 0" in run for run in runs)
    is_ours = capability == 90
    assert ["graph" in run for run in runs] == [is_ours, True, is_ours, True, is_ours]


@pytest.mark.parametrize(
    ("part", "shape", "launches"),
    [
        ("softmax_then_top(x, 8)", (1, 128), 1),
        ("top_then_softmax(x, 4)", (4, 32), 1),
        ("top_of_best_groups(x, 8)", (1, 256), 1),
        ("[rotated_heads(y, None) for y in mx.split(x, [32], axis=2)]", (1, 1, 36, 128), 1),
        ("convolved_heads(x[:, :3], x[:, 3:], taps, 128)", (2, 4, 8192), 1),
        ("softmax_then_top(x, 8)", (1000, 128), 3),
    ],
)
def test_the_small_steps_of_a_layer_share_launches(run_on, part, shape, launches):
    source = f"""
        import sys
        sys.path.append({str(Path(new_lengths.__file__).parent)!r})
        from layer_parts import *
        taps = normal(8192, 4, 1)
        for count in (3, 4):
            print("layers", flush=True)
            mx.eval(layers(lambda x: {part}, [normal(*{shape}) for _ in range(count)]))
    """
    fewer, more = (len(launches_in(text)) for text in run_on(90, source).split("layers")[1:])
    # One more is the scan that lies between two layers.
    assert more - fewer == launches + 1


def test_later_segments_compile_beside_the_first(run_on, monkeypatch, tmp_path):
    monkeypatch.setenv("MLX_LIKE_CACHE_DIR", str(tmp_path))
    source = f"""
        import time

        def await_both_kernels(x):
            deadline = time.monotonic() + {PATIENCE}
            while mx.counters()["compilations"] < 2 and time.monotonic() < deadline:
                time.sleep(0.01)
            print("compiled", mx.counters()["compilations"])
            return x

        first = mx.exp(mx.array([1.0] * 64))
        (between,) = mx.host_call(await_both_kernels, [first], [first.shape], [first.dtype])
        mx.eval(mx.tanh(between))
    """
    assert "compiled 2" in run_on(90, source)


def test_a_failed_step_on_a_shared_stream_needs_no_new_kernel(run_on, monkeypatch, tmp_path):
    """Loading one would wait for the stream, which its caller may have parked."""
    monkeypatch.setenv("MLX_LIKE_CACHE_DIR", str(tmp_path))
    source = """
        from mlx_like.optimizers import SGD

        stream = mx.new_stream(mx.gpu)
        stream.__cuda_stream__()
        mx.set_default_stream(stream)
        optimizer, weights = SGD(0.1), {"small": mx.ones((4, 8)), "large": mx.ones((1 << 16, 8))}
        for row in (0, 0, 0, 5):
            before = mx.counters()["compilations"]
            ids = mx.take(mx.array([0, 1]), mx.array([row]), stream=mx.cpu)
            gradients = {name: w * w[ids] for name, w in weights.items()}
            weights = optimizer.apply_gradients(gradients, weights)
            mx.async_eval(weights, optimizer.state)
        try:
            mx.eval(weights)
        except IndexError:
            print("compiled", mx.counters()["compilations"] - before)
    """
    assert run_on(90, source, idle=True).endswith("compiled 0\n")


def test_a_custom_kernel_follows_the_files_that_it_includes(run_on, monkeypatch, tmp_path):
    monkeypatch.setenv("MLX_LIKE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/outer.h").write_text(
        '#pragma once\n#define INNER "inner.h"\n#include INNER\n'
    )

    def compilations(*floats):
        """The shared memory of each launch, and how many kernels were compiled."""
        report = run_on(
            90,
            f"""
            for count in {floats}:
                with open("mine/inner.h", "w") as file:
                    file.write("constexpr int kCount = %d;" % count)
                kernel = mx.fast.cuda_kernel("k", ["x"], ["out"], header='#include "mine/outer.h"',
                    source="__shared__ float s[kCount]; s[x[0]] = 1; out[0] = s[x[1]];")
                mx.eval(kernel(inputs=[mx.array([0, 1])], output_shapes=[(1,)],
                    output_dtypes=[mx.float32], grid=(1, 1, 1), threadgroup=(1, 1, 1)))
            print("compiled", mx.counters()["compilations"])
        """,
        )
        return [launch.shared_bytes for launch in launches_in(report)], int(report.split()[-1])

    (small, large), count = compilations(256, 512)
    assert (large - small, count) == (1024, 2)
    assert compilations(512, 768, 256) == ([large, large + 1024, small], 1)


MIXED_PROMPTS = [1500, 100, 700, 1300, 180], random.Random(0).sample(range(33, 2048), 50)
# These have a segment for each layer, and the shorter ones one for all.
LONG_PROMPTS_FIRST = (
    [6000, 4500, 5000, 3300, 4100],
    random.Random(0).sample([round(65 * 1.094**i) for i in range(50)], 50),
)


@pytest.mark.parametrize("capability", [86, 90])
@pytest.mark.parametrize(
    ("kind", "first", "later", "hidden"),
    [(kind, *MIXED_PROMPTS, 2048) for kind in ("dense", "4-bit", "experts")]
    + [(kind, *LONG_PROMPTS_FIRST, 8192) for kind in ("4-bit", "experts")],
)
def test_after_five_prompts_no_new_length_waits_for_the_compiler(
    run_on, monkeypatch, tmp_path, kind, first, later, hidden, capability
):
    monkeypatch.setenv("MLX_LIKE_CACHE_DIR", str(tmp_path))
    source = f"""
        import sys
        sys.path += {[str(Path(new_lengths.__file__).parents[up]) for up in (0, 2)]}
        from new_lengths import later_compilations
        print("compiled", later_compilations({kind!r}, {first}, {later}, {hidden}))
    """
    assert run_on(capability, source, idle=True).endswith("compiled 0\n")


def test_only_a_step_whose_size_has_changed_speculates(run_on, monkeypatch, tmp_path):
    monkeypatch.setenv("MLX_LIKE_CACHE_DIR", str(tmp_path))
    source = f"""
        import sys, time
        sys.path += {[str(Path(new_lengths.__file__).parents[up]) for up in (0, 2)]}
        from new_lengths import is_compiling
        for size in (1 << 17, 1 << 17, 1 << 18, 1 << 21):
            mx.eval(mx.tanh(mx.zeros(size, stream=mx.cpu)))
            while is_compiling():
                time.sleep(0.001)
            print(*(mx.counters()[name] for name in ("compilations", "speculations")), end="; ")
    """
    assert run_on(90, source, idle=True) == "1 0; 1 0; 1 1; 1 1; "
