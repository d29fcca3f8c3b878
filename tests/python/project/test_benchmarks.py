"""The benchmarks' harness gives no time to a side that is wrong."""

import numpy as np
import pytest

from benchmarks.harness import Contest, Report
from benchmarks.sides import NumPy


def race(ours):
    x, report = np.arange(4, dtype=np.float32), Report(["numpy"])
    contest = Contest(
        "double",
        peers=("numpy", "torch"),
        function=lambda side: (lambda x: x + x) if isinstance(side, NumPy) else ours,
        inputs=(x,),
        expected=2 * x,
        tolerance=0,
    )
    return report, report.race(contest)


def test_every_chosen_side_is_timed():
    report, times = race(lambda x: x * 2)
    assert list(times) == ["mlx_like", "numpy"]
    assert report.failures == []


@pytest.mark.parametrize("ours", [lambda x: x * 3, lambda x: x.reshape(3)], ids=["wrong", "throws"])
def test_a_side_that_fails_is_reported_and_the_rest_go_on(ours):
    report, times = race(ours)
    assert list(times) == ["numpy"]
    assert report.failures == ["double: mlx_like"]


@pytest.mark.parametrize(("theirs", "verdict"), [(3.1, "met"), (2.9, "MISSED")])
def test_a_target_compares_the_peers_time_with_ours(theirs, verdict):
    report = Report([])
    report.speed_target("3x", {"mlx_like": 1.0, "numpy": theirs}, "numpy", 3)
    assert report.targets[0][0] == verdict
