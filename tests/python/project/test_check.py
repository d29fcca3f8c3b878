"""`python -m mlx_like --check`."""

import os
import subprocess
import sys

import mlx_like.core as mx
import pytest

from mlx_like import _check
from mlx_like.__main__ import main


def test_every_check_passes(gpu, capsys):
    assert _check.check(shrink=256), capsys.readouterr().out
    assert capsys.readouterr().out.count(" ok ") == len(_check.KERNELS) + len(_check.EDGES)


@pytest.mark.parametrize(
    ("dtype", "error"), [(mx.float32, 0.01), (mx.bfloat16, float("nan")), (mx.int32, 1)]
)
def test_a_wrong_kernel_fails_the_check_and_the_rest_goes_on(
    gpu, capsys, monkeypatch, dtype, error
):
    def wrong_on_the_gpu(x):
        return x + error if mx.default_device() == gpu else x

    wrong = _check.Kernel(wrong_on_the_gpu, lambda inputs: [inputs(99, dtype=dtype)])
    monkeypatch.setattr(_check, "KERNELS", {"wrong": wrong})
    monkeypatch.setattr(_check, "EDGES", {"stale": lambda n: (0, n), "right": lambda n: (n, n)})
    assert not _check.check()
    report = capsys.readouterr().out
    assert report.count("FAILED  MismatchError") == 2
    assert "1 of 3 checks passed" in report


def test_a_failed_check_exits_with_1(gpu, monkeypatch):
    monkeypatch.setattr("mlx_like.__main__.check", lambda: False)
    assert main(["--check"]) == 1


def test_without_a_gpu_nothing_is_said_to_pass():
    done = subprocess.run(
        [sys.executable, "-m", "mlx_like", "--check"],
        env=os.environ | {"MLX_LIKE_BACKEND": "none"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, "no GPU" in done.stdout) == (2, True)
