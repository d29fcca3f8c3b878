"""mlx-lm on the default device, with small checkpoints that `transformers` makes offline."""

import json
from types import SimpleNamespace

import mlx_like.core as mx
import numpy as np
import pytest
import torch
import transformers
from workflows import (
    WORDS,
    fine_tune,
    generate_step,
    greedy,
    loss_of,
    mlx_lm,
    post_together,
    save_tokenizer,
    server_thread,
    text_of,
)

SIZES = {
    "vocab_size": len(WORDS),
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "rope_theta": 10000.0,
    "initializer_range": 0.08,
    "bos_token_id": None,
    "eos_token_id": 0,
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
ARCHITECTURES = {
    "llama": {"tie_word_embeddings": False},
    "qwen3": {"tie_word_embeddings": True},
    "qwen3_moe": {**EXPERTS, "norm_topk_prob": True},
}
# From 32 tokens on, mlx-lm sorts the tokens by expert.
PROMPTS = [np.random.default_rng(n).integers(1, len(WORDS), n).tolist() for n in (40, 3, 17, 9)]
COUNT = 8


@pytest.fixture(scope="module", params=ARCHITECTURES)
def checkpoint(request, tmp_path_factory):
    """A folder, and the model of `transformers` that was saved in it."""
    folder = tmp_path_factory.mktemp(request.param)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    settings = SIZES | ARCHITECTURES[request.param]
    config = transformers.AutoConfig.for_model(request.param, **settings)
    peer = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    # Gains start at one, which would hide a mistake in their use.
    for parameter in peer.parameters():
        parameter.add_(0.02 * torch.randn_like(parameter))
    peer.save_pretrained(folder)
    # `transformers` renames some settings, and mlx-lm reads the names of published checkpoints.
    saved = folder / "config.json"
    saved.write_text(json.dumps(json.loads(saved.read_text()) | settings))
    save_tokenizer(folder)
    return SimpleNamespace(folder=folder, peer=peer)


def logits_of(peer, tokens):
    return peer(torch.tensor([tokens])).logits[0]


def logprobs_of(peer, prompt, tokens):
    """What each of the tokens after the prompt is chosen from."""
    return logits_of(peer, prompt + tokens)[len(prompt) - 1 : -1].log_softmax(-1).numpy()


def continuation(peer, prompt):
    tokens = []
    while len(tokens) < COUNT and (token := logits_of(peer, prompt + tokens)[-1].argmax().item()):
        tokens.append(token)
    return tokens


def test_the_logits_of_a_prompt_match_transformers(checkpoint):
    model, _ = mlx_lm.load(checkpoint.folder)
    logits = model(mx.array([PROMPTS[0]]))[0]
    np.testing.assert_allclose(logits, logits_of(checkpoint.peer, PROMPTS[0]), atol=1e-4)


def test_generation_matches_transformers(checkpoint):
    model, tokenizer = mlx_lm.load(checkpoint.folder)
    tokens, logprobs = greedy(model, PROMPTS[0], COUNT)
    np.testing.assert_allclose(
        logprobs, logprobs_of(checkpoint.peer, PROMPTS[0], tokens), atol=1e-4
    )
    text = mlx_lm.generate(model, tokenizer, text_of(PROMPTS[0]), max_tokens=COUNT)
    assert text.strip() == text_of(continuation(checkpoint.peer, PROMPTS[0]))


@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("bfloat16", 0.05)])
def test_a_4_bit_model_generates_as_its_dequantized_weights_do(checkpoint, tmp_path, dtype, error):
    packed, unpacked = tmp_path / "packed", tmp_path / "unpacked"
    mlx_lm.convert(str(checkpoint.folder), packed, quantize=True, q_bits=4, dtype=dtype)
    mlx_lm.convert(str(packed), unpacked, dequantize=True)
    weights = "model.safetensors"
    assert (packed / weights).stat().st_size < (checkpoint.folder / weights).stat().st_size / 5

    tokens, logprobs = greedy(mlx_lm.load(packed)[0], PROMPTS[0], COUNT)
    dense, _ = mlx_lm.load(unpacked)
    dense.set_dtype(mx.float32)
    logits = dense(mx.array([PROMPTS[0] + tokens]))[0, len(PROMPTS[0]) - 1 : -1]
    expected = np.array(logits - mx.logsumexp(logits, axis=1, keepdims=True))
    # Rounding can send a token to another expert, which the median forgives.
    assert np.median(np.abs(logprobs - expected).mean(axis=1)) < error
    original = logprobs_of(checkpoint.peer, PROMPTS[0], tokens)
    assert np.corrcoef(logprobs.ravel(), original.ravel())[0, 1] > 0.8


def test_decoding_writes_the_cache_in_place_and_plans_only_when_it_grows(checkpoint):
    model, _ = mlx_lm.load(checkpoint.folder)
    steps = generate_step(mx.array(PROMPTS[0]), model, max_tokens=300)
    counts = [mx.counters() for _ in steps][2:-1]

    def rises(name):
        return np.diff([count[name] for count in counts])

    # The cache fills at 256 tokens, and grows in the step after.
    assert set(np.flatnonzero(rises("plan_misses")) + len(PROMPTS[0])) <= set(range(250, 258))
    assert rises("in_place_updates").sum() >= 2 * SIZES["num_hidden_layers"] * (len(counts) - 4)
    # Each token comes to the host. One layer's keys would be 131,072 bytes.
    assert rises("bytes_copied").max() < 1024


def test_a_batch_of_prompts_gives_what_each_gives_alone(checkpoint):
    model, tokenizer = mlx_lm.load(checkpoint.folder)
    counts = [COUNT, COUNT - 5, COUNT, COUNT - 2]
    batch = mlx_lm.batch_generate(model, tokenizer, PROMPTS, max_tokens=counts)
    expected = [continuation(checkpoint.peer, p)[:n] for p, n in zip(PROMPTS, counts, strict=True)]
    assert batch.texts == [text_of(tokens) for tokens in expected]


def test_the_server_answers_concurrent_requests(checkpoint):
    bodies = [{"prompt": text_of(prompt), "max_tokens": COUNT} for prompt in PROMPTS]
    with server_thread(checkpoint.folder) as address:
        choices = post_together(f"{address}/v1/completions", bodies)
    expected = [text_of(continuation(checkpoint.peer, prompt)) for prompt in PROMPTS]
    assert [choice["text"].strip() for choice in choices] == expected


def test_a_lora_fine_tune_lowers_the_loss_and_its_adapters_load(checkpoint, tmp_path):
    texts = [text_of(PROMPTS[0][:20]), text_of(PROMPTS[2])]
    before, after = fine_tune(
        checkpoint.folder, texts, tmp_path, num_layers=2, iters=8, learning_rate=1e-3
    )
    assert after < 0.7 * before
    tuned, tokenizer = mlx_lm.load(checkpoint.folder, adapter_path=tmp_path)
    assert loss_of(tuned, tokenizer, texts[0]) < 0.7 * before
