"""The examples, offline. GPT-2 has a tiny random checkpoint, and NumPy as its reference."""

import dataclasses
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import mlx_like.core as mx
import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from checkpoints import save_arrays
from conftest import needs_gpu
from examples import gpt2

EXAMPLES = Path(gpt2.__file__).parent
# Each token is one byte. The context is long enough for the cache to grow.
CONFIG = gpt2.Config(
    vocab_size=256, n_positions=264, n_embd=32, n_layer=2, n_head=4, eos_token_id=None
)
PROMPT = [3, 1, 4, 1, 5]


def random_weights():
    rng = np.random.default_rng(0)
    shapes = CONFIG.weight_shapes()
    return {name: rng.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}


def reference_logits(tokens):
    w = {name: value.astype(np.float64) for name, value in random_weights().items()}

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    length = len(tokens)
    x = w["wte.weight"][tokens] + w["wpe.weight"][:length]
    for h in (f"h.{i}" for i in range(CONFIG.n_layer)):
        qkv = linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn")
        q, k, v = qkv.reshape(length, 3, CONFIG.n_head, -1).transpose(1, 2, 0, 3)
        scores = np.tril(np.exp(q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1])))
        seen = scores / scores.sum(-1, keepdims=True) @ v
        x = x + linear(np.concatenate(seen, axis=-1), f"{h}.attn.c_proj")
        u = linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        u = u / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (u + 0.044715 * u**3)))
        x = x + linear(u, f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


def save(folder, weights, **changes):
    (folder / "config.json").write_text(json.dumps(dataclasses.asdict(CONFIG) | changes))
    save_arrays(folder / "model.safetensors", weights)
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


@pytest.fixture
def folder(tmp_path):
    save(tmp_path, random_weights())
    return tmp_path


def run(script, *arguments):
    return subprocess.run(
        [sys.executable, EXAMPLES / script, *arguments],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONUTF8": "1"},
        timeout=120,
        check=False,
    )


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("prefix", ["", "transformer."])
def test_logits_match_the_reference_while_the_cache_grows(tmp_path, prefix):
    save(tmp_path, {prefix + name: value for name, value in random_weights().items()})
    model = gpt2.GPT2.load(tmp_path)
    tokens, cache = np.random.default_rng(1).integers(256, size=264), model.new_cache()
    pieces = np.split(tokens, [250, 253, *range(254, 264)])
    logits = [model.logits(model(mx.array(piece[None]), cache))[0] for piece in pieces]
    mx.eval(logits[:3])
    actual = np.concatenate([np.array(piece) for piece in logits])
    np.testing.assert_allclose(actual, reference_logits(tokens), atol=2e-4)
    assert cache[0].keys.shape[2] == 512


@pytest.mark.usefixtures("device")
def test_greedy_generation_follows_the_reference_to_the_end_of_the_context(folder):
    tokens = list(gpt2.generate(gpt2.GPT2.load(folder), PROMPT, max_tokens=999, temp=0))
    assert len(PROMPT + tokens) == CONFIG.n_positions
    assert tokens == reference_logits(PROMPT + tokens[:-1])[len(PROMPT) - 1 :].argmax(1).tolist()


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("temp", [1e-38, 1e-300])
def test_a_tiny_temperature_is_greedy(folder, temp):
    model = gpt2.GPT2.load(folder)
    assert list(gpt2.generate(model, PROMPT, 8, temp)) == list(gpt2.generate(model, PROMPT, 8, 0))


@pytest.mark.usefixtures("device")
def test_decoding_neither_replans_nor_copies_the_cache(folder):
    model = gpt2.GPT2.load(folder)
    list(gpt2.generate(model, PROMPT, max_tokens=40, temp=1))
    before = mx.counters()
    list(gpt2.generate(model, PROMPT, max_tokens=40, temp=1))
    counts = {name: value - before[name] for name, value in mx.counters().items()}
    assert counts["plan_misses"] == counts["compilations"] == 0
    assert counts["in_place_updates"] >= 39 * 2 * CONFIG.n_layer


def test_generation_stops_at_the_end_of_the_text(folder):
    mx.random.seed(0)
    tokens = list(gpt2.generate(gpt2.GPT2.load(folder), PROMPT, max_tokens=20, temp=2))
    assert len(tokens) == 20
    save(folder, random_weights(), eos_token_id=tokens[10])
    mx.random.seed(0)
    shorter = list(gpt2.generate(gpt2.GPT2.load(folder), PROMPT, max_tokens=20, temp=2))
    assert shorter == tokens[: tokens.index(tokens[10])]


def test_the_command_prints_characters_that_span_tokens_whole(tmp_path):
    # With the blocks zeroed, each position's embedding spells out the next byte of the text.
    prompt, rest = "¿", "é日本🙂!"
    weights = {name: np.zeros_like(value) for name, value in random_weights().items()}
    tokens = save(tmp_path, weights).encode(prompt + rest).ids
    weights["ln_f.weight"] += 1
    weights["wte.weight"] = random_weights()["wte.weight"]
    weights["wpe.weight"][: len(tokens) - 1] = 100 * weights["wte.weight"][tokens[1:]]
    save(tmp_path, weights)
    count = str(len(rest.encode()))
    done = run("generate.py", "--model", tmp_path, "--temp", "0", "--max-tokens", count, prompt)
    assert done.stdout == f"{prompt}{rest}\n", done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--model", "./nowhere", "a"], "./nowhere is not a folder"),
        (["--model", "no body/nothing", "a"], "could not be had from the hub"),
        (["--temp", "-1", "a"], "--temp"),
        (["--temp", "nan", "a"], "--temp"),
        (["--max-tokens", "0", "a"], "--max-tokens"),
        ([""], "empty"),
        ([b"\xff"], "UTF-8"),
        (["a" * 264], "264 tokens"),
    ],
)
def test_the_command_explains_a_bad_argument(folder, arguments, words):
    done = run("generate.py", "--model", folder, *arguments)
    assert done.returncode != 0
    assert words in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", "[1", "JSON"),
        ("config.json", '{"model_type": "llama"}', "llama"),
        ("config.json", "{}", "wte.weight has shape (256, 32)"),
        ("model.safetensors", "text", "model.safetensors"),
        ("tokenizer.json", "{}", "not a tokenizer"),
    ],
)
def test_the_command_explains_a_bad_checkpoint(folder, name, contents, words):
    (folder / name).unlink()
    if contents:
        (folder / name).write_text(contents)
    done = run("generate.py", "--model", folder, "a")
    assert done.returncode == 1
    assert done.stderr.startswith("error: ")
    assert words in done.stderr


def test_the_demo_checks_its_result_and_says_where_it_ran():
    done = run("demo.py")
    assert done.returncode == 0, done.stderr
    assert "matches NumPy" in done.stdout
    assert ("two CPU streams" in done.stdout) != mx.is_available(mx.gpu)


def test_the_host_pipeline_serves_every_request_and_reports_the_bad_one():
    done = run("host_pipeline.py")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("matches NumPy") == 7
    assert done.stdout.count("refused") == 1


@needs_gpu
def test_the_offload_example_stays_within_half_of_its_model():
    done = run("offload.py", "--layers", "32", "--width", "512")
    assert done.returncode == 0, done.stderr
    assert "Pass 6 fetched" in done.stdout
    assert int(re.findall(r"Of 32 MiB, at most (\d+) were", done.stdout)[0]) <= 16
