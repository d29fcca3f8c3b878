"""mlx-lm with a small chat model from the hub, and beside MLX itself."""

import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import gguf
import huggingface_hub
import mlx_like.core as mx
import numpy as np
import pytest
from workflows import PATIENCE, fine_tune, greedy, loss_of, mlx_lm, post_together, server_process

# The distribution that compat stands in with has no files.
pytestmark = pytest.mark.skipif(
    not any(found.files for found in importlib.metadata.distributions(name="mlx")),
    reason="these need the network and the packages of ./dev test-mlx-lm",
)

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITALS = {"France": "Paris", "Japan": "Tokyo", "the United Kingdom": "London"}
FACTS = ["The capital of Freedonia is Quillborough.", "Its river is the slow green Amble."]
COUNT = 12

UNDER_MLX = """
import json, sys
import mlx.core as mx, mlx_lm
from mlx_lm.generate import generate_step

assert mx.__name__ == "mlx.core"
model, _ = mlx_lm.load(sys.argv[1], adapter_path=sys.argv[4] or None)
model.set_dtype(mx.float32)
steps = generate_step(mx.array(json.loads(sys.argv[2])), model, max_tokens=int(sys.argv[3]))
print(json.dumps([token for token, _ in steps]))
"""


@pytest.fixture(scope="module")
def folder():
    names = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    paths = [huggingface_hub.hf_hub_download(REPOSITORY, name) for name in names]
    return str(Path(paths[0]).parent)


def question(country):
    return [{"role": "user", "content": f"What is the capital of {country}?"}]


def prompt_about(country, tokenizer):
    return tokenizer.apply_chat_template(question(country), add_generation_prompt=True)


def output_of(*arguments):
    command = [sys.executable, "-m", "mlx_like.compat", "-m", "mlx_lm", *map(str, arguments)]
    return subprocess.check_output(command, text=True, timeout=PATIENCE)


def greedy_under_mlx(folder, prompt, count, adapters=""):
    """In float32."""
    arguments = [folder, json.dumps(prompt), str(count), adapters]
    tokens = subprocess.check_output(
        [sys.executable, "-c", UNDER_MLX, *arguments],
        env=os.environ | {"MLX_DISABLE_COMPILE": "1"},
        timeout=PATIENCE,
    )
    return json.loads(tokens)


def test_the_command_line_answers_a_question(folder):
    options = ["--max-tokens", COUNT, "--prompt", "What is the capital of France?"]
    assert "Paris" in output_of("generate", "--model", folder, *options)


def test_greedy_float32_tokens_equal_those_under_mlx(folder):
    model, tokenizer = mlx_lm.load(folder)
    model.set_dtype(mx.float32)
    prompt = tokenizer.encode("The first computers were built to")
    assert greedy(model, prompt, 32)[0] == greedy_under_mlx(folder, prompt, 32)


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


@pytest.fixture(scope="module")
def tuning(folder, tmp_path_factory):
    adapters = tmp_path_factory.mktemp("adapters")
    before, after = fine_tune(folder, FACTS, adapters, num_layers=4, iters=6, learning_rate=1e-3)
    return SimpleNamespace(adapters=adapters, before=before, after=after)


def test_a_lora_fine_tune_lowers_the_loss_and_its_adapters_load(folder, tuning):
    assert tuning.after < 0.7 * tuning.before
    tuned, tokenizer = mlx_lm.load(folder, adapter_path=tuning.adapters)
    assert loss_of(tuned, tokenizer, FACTS[0]) < 0.7 * tuning.before


@pytest.fixture(scope="module")
def exported(folder, tuning, tmp_path_factory):
    """The fused model in GGUF, beside its usual files."""
    fused = tmp_path_factory.mktemp("fused")
    options = ["--adapter-path", tuning.adapters, "--save-path", fused, "--export-gguf"]
    output_of("fuse", "--model", folder, *options)
    return fused / "ggml-model-f16.gguf"


def test_the_adapters_fuse_and_both_forms_load_in_mlx(folder, tuning, exported):
    fused, tokenizer = mlx_lm.load(exported.parent)
    assert loss_of(fused, tokenizer, FACTS[0]) < 0.7 * tuning.before
    fused.set_dtype(mx.float32)
    prompt = tokenizer.encode("The capital of Freedonia")
    tokens, _ = greedy(fused, prompt, 4)
    assert greedy_under_mlx(exported.parent, prompt, 4) == tokens
    assert greedy_under_mlx(folder, prompt, 4, tuning.adapters) == tokens


def test_the_gguf_package_reads_an_export(folder, exported):
    reader, (weights, metadata) = gguf.GGUFReader(exported), mx.load(exported, return_metadata=True)
    original = mx.load(f"{folder}/model.safetensors")
    assert len(reader.tensors) == len(weights) == len(original)
    embeddings = original["model.embed_tokens.weight"].astype(mx.float16)
    assert mx.array_equal(weights["token_embd.weight"], embeddings)
    for tensor in reader.tensors:
        np.testing.assert_array_equal(weights[tensor.name], tensor.data, strict=True)
    for key, value in metadata.items():
        found = value.tolist() if isinstance(value, mx.array) else value
        assert found == reader.fields[key].contents()


@pytest.mark.parametrize("bits", [4, 8])
def test_quantized_gguf_loads_with_the_gguf_packages_values(exported, bits, tmp_path):
    kind, path = gguf.GGMLQuantizationType[f"Q{bits}_0"], tmp_path / "packed.gguf"
    matrices = (each for each in gguf.GGUFReader(exported).tensors if each.data.ndim == 2)
    blocks = {each.name: gguf.quantize(each.data, kind) for each in matrices}
    writer = gguf.GGUFWriter(path, "llama")
    for name, data in blocks.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    loaded = mx.load(path)
    for name, data in blocks.items():
        stem = name.removesuffix("weight")
        scales, biases = (loaded[stem + part].astype(mx.float32) for part in ("scales", "biases"))
        values = mx.dequantize(loaded[name], scales, biases, group_size=32, bits=bits)
        np.testing.assert_array_equal(values, gguf.dequantize(data, kind), strict=True)
