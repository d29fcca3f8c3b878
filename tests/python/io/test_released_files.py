"""The files in ff2c972/ were stored by that release, and must always open."""

import pickle
import shutil
import sys
from pathlib import Path

import mlx_like.core as mx
import numpy as np
import pytest

import mlx_like.nn as nn
import mlx_like.optimizers as optim
from examples import train_gpt
from mlx_like.utils import tree_flatten, tree_unflatten

pytestmark = pytest.mark.usefixtures("device")
FOLDER = Path(__file__).with_name("ff2c972")
DTYPES = """bool_ uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64
    complex64""".split()


def check_counts(x, name):
    assert x.dtype == getattr(mx, name)
    assert x.tolist() == ([[0, 1, 1], [1, 1, 1]] if name == "bool_" else [[0, 1, 2], [3, 4, 5]])


@pytest.mark.parametrize("suffix", ["npz", "safetensors", "pickle"])
def test_an_archive_has_every_dtype(suffix):
    path = FOLDER / f"arrays.{suffix}"
    arrays = pickle.loads(path.read_bytes()) if suffix == "pickle" else mx.load(path)
    assert sorted(arrays) == sorted(DTYPES)
    for name, x in arrays.items():
        check_counts(x, name)


def test_a_bfloat16_npy_and_metadata_open():
    check_counts(mx.load(FOLDER / "bfloat16.npy"), "bfloat16")
    assert mx.load(FOLDER / "arrays.safetensors", return_metadata=True)[1] == {"note": "é"}


@pytest.mark.parametrize("is_compiled", [False, True])
def test_training_resumes_from_a_bfloat16_optimizer_state(is_compiled):
    model, optimizer = nn.Linear(4, 2), optim.AdamW(1.0)
    model.load_weights(str(FOLDER / "linear.safetensors"))
    optimizer.state = tree_unflatten(mx.load(FOLDER / "adamw.safetensors"))
    tree = [model.state, optimizer.state]
    stored = {name: np.array(x.astype(mx.float64)) for name, x in tree_flatten(tree)}

    def step():
        total = nn.value_and_grad(model, lambda: model(mx.ones(4, mx.bfloat16)).sum() / 8)
        optimizer.update(model, total()[1])

    if is_compiled:
        step = mx.compile(step, tree, tree)
    for _ in range(3):
        step()

    assert optimizer.step.item() == 6
    for name in ("weight", "bias"):
        weight, m, v = stored[f"0.{name}"], stored[f"1.{name}.m"], stored[f"1.{name}.v"]
        for _ in range(3):
            m, v = 0.9 * m + 0.1 / 8, 0.999 * v + 0.001 / 64
            weight = weight * (1 - 0.01 * 0.01) - 0.01 * m / np.sqrt(v)
        assert (model[name].dtype, optimizer.state[name]["v"].dtype) == (mx.bfloat16, mx.float32)
        np.testing.assert_allclose(optimizer.state[name]["v"], v, rtol=1e-6)
        np.testing.assert_allclose(model[name].astype(mx.float32), weight, rtol=0.01, atol=1e-3)


def test_the_training_example_resumes_from_its_checkpoint(tmp_path, monkeypatch, capsys):
    checkpoint = Path(shutil.copy(FOLDER / "train_gpt.safetensors", tmp_path))
    text = FOLDER / "text.txt"

    def loss():
        run = train_gpt.Run.load(checkpoint)
        tokens = run.encode(text.read_text(), "The text")
        return run.model.loss(tokens[:900].reshape(100, 9)).item(), run.optimizer.step.item()

    before = loss()
    options = ["--checkpoint", str(checkpoint), "--resume", "--steps", "30", "--sample", "1"]
    monkeypatch.setattr(sys, "argv", ["train_gpt.py", str(text), *options])
    train_gpt.main()
    after = loss()
    assert capsys.readouterr().out.startswith("step 30:")
    assert (before[1], after[1]) == (3, 30)
    assert after[0] < before[0]
