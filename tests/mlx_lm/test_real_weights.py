"""mlx-lm with a small chat model from the hub, and beside MLX itself."""

import importlib.metadata
import json
import os
import subprocess
import sys

import huggingface_hub
import mlx_like.core as mx
import pytest
from workflows import PATIENCE, fine_tune, greedy, loss_of, mlx_lm, post_together, server_process

# The distribution that compat stands in with has no files.
pytestmark = pytest.mark.skipif(
    not any(found.files for found in importlib.metadata.distributions(name="mlx")),
    reason="these need the network and the packages of ./dev test-mlx-lm",
)

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "the United Kingdom": "London"}
COUNT = 12

UNDER_MLX = """
import json, sys
import mlx.core as mx, mlx_lm
from mlx_lm.generate import generate_step

assert mx.__name__ == "mlx.core"
model, _ = mlx_lm.load(sys.argv[1])
model.set_dtype(mx.float32)
steps = generate_step(mx.array(json.loads(sys.argv[2])), model, max_tokens=int(sys.argv[3]))
print(json.dumps([token for token, _ in steps]))
"""


@pytest.fixture(scope="module")
def folder():
    files = ["*.json", "*.txt", "model.safetensors"]
    return huggingface_hub.snapshot_download(REPOSITORY, allow_patterns=files)


def question(country):
    return [{"role": "user", "content": f"What is the capital of {country}?"}]


def prompt_about(country, tokenizer):
    return tokenizer.apply_chat_template(question(country), add_generation_prompt=True)


def test_the_command_line_answers_a_question(folder):
    command = [sys.executable, "-m", "mlx_like.compat", "-m", "mlx_lm", "generate"]
    command += ["--model", folder, "--max-tokens", str(COUNT)]
    command += ["--prompt", "What is the capital of France?"]
    assert "Paris" in subprocess.check_output(command, text=True, timeout=PATIENCE)


def test_greedy_float32_tokens_equal_those_under_mlx(folder):
    model, tokenizer = mlx_lm.load(folder)
    model.set_dtype(mx.float32)
    prompt = tokenizer.encode("The first computers were built to")
    theirs = subprocess.check_output(
        [sys.executable, "-c", UNDER_MLX, folder, json.dumps(prompt), "32"],
        env=os.environ | {"MLX_DISABLE_COMPILE": "1"},
        timeout=PATIENCE,
    )
    assert greedy(model, prompt, 32)[0] == json.loads(theirs)


def test_it_converts_to_4_bits_and_still_answers(folder, tmp_path):
    mlx_lm.convert(folder, tmp_path / "packed", quantize=True, q_bits=4)
    model, tokenizer = mlx_lm.load(tmp_path / "packed")
    assert model.layers[0].mlp.up_proj.bits == 4
    prompt = prompt_about("France", tokenizer)
    assert "Paris" in mlx_lm.generate(model, tokenizer, prompt, max_tokens=COUNT)


def test_a_batch_of_questions_gets_its_answers(folder):
    model, tokenizer = mlx_lm.load(folder)
    prompts = [prompt_about(country, tokenizer) for country in CAPITALS]
    answers = mlx_lm.batch_generate(model, tokenizer, prompts, max_tokens=COUNT).texts
    for answer, capital in zip(answers, CAPITALS.values(), strict=True):
        assert capital in answer


def test_the_server_answers_concurrent_chats(folder):
    bodies = [{"messages": question(country), "max_tokens": COUNT} for country in CAPITALS]
    with server_process(folder) as address:
        choices = post_together(f"{address}/v1/chat/completions", bodies)
    for choice, capital in zip(choices, CAPITALS.values(), strict=True):
        assert capital in choice["message"]["content"]


def test_a_lora_fine_tune_lowers_the_loss_and_its_adapters_load(folder, tmp_path):
    texts = ["The capital of Freedonia is Quillborough.", "Its river is the slow green Amble."]
    before, after = fine_tune(folder, texts, tmp_path, num_layers=4, iters=6, learning_rate=1e-3)
    assert after < 0.7 * before
    tuned, tokenizer = mlx_lm.load(folder, adapter_path=tmp_path)
    assert loss_of(tuned, tokenizer, texts[0]) < 0.7 * before
