"""The benchmarks' harness gives no time to a side that is wrong."""

import numpy as np
import pytest

from benchmarks.harness import Contest, Report
from benchmarks.models.published import Weights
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


def test_a_time_is_printed_beside_ours(capsys):
    Report([]).take_turns({"mlx_like": lambda: 2.0, "numpy": lambda: 3.0})
    assert capsys.readouterr().out.splitlines()[1].split() == [
        *("numpy", "3.000", "s", "1.50x", "our", "time")
    ]


def test_a_floor_counts_the_experts_that_the_tokens_reach():
    weights = Weights(shared=100, of_experts=800, chosen_share=0.25)
    assert weights.read_by(1) == 300
    assert weights.read_by(2) == 450
    assert weights.read_by(2048) == pytest.approx(900)
