"""The examples that need a GPU. Each checks its own results."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from gpu_peers import needs_gpu

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(script, **settings):
    done = subprocess.run(
        [sys.executable, EXAMPLES / script],
        capture_output=True,
        text=True,
        env=os.environ | settings,
        timeout=90,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@needs_gpu
@pytest.mark.parametrize(
    ("script", "words"), [("inside_torch.py", "Replayed"), ("partitions.py", "result is right")]
)
def test_an_example_reaches_its_end(script, words):
    assert words in output_of(script)


@pytest.mark.parametrize("script", ["inside_torch.py", "partitions.py"])
def test_an_example_says_when_there_is_no_gpu(script):
    assert "no GPU" in output_of(script, MLX_LIKE_BACKEND="none")
