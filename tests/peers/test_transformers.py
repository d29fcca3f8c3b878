"""The GPT-2 example against `transformers`."""

from pathlib import Path

import huggingface_hub
import mlx_like.core as mx
import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer

from examples import gpt2

needs_gpu = pytest.mark.skipif(not mx.is_available(mx.gpu), reason="there is no GPU")


def test_real_weights_give_the_same_50_greedy_tokens_on_the_cpu():
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    folder = Path(huggingface_hub.snapshot_download("openai-community/gpt2", allow_patterns=files))
    text = "The first computers were built to"
    prompt = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    theirs = transformers.GPT2LMHeadModel.from_pretrained(folder).eval()
    expected = theirs.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=50)[0]

    with mx.stream(mx.cpu):
        tokens = list(gpt2.generate(gpt2.GPT2.load(folder), prompt, max_tokens=50, temp=0))
    assert len(tokens) == 50
    assert prompt + tokens == expected.tolist()


@pytest.fixture(scope="module")
def random_checkpoint(tmp_path_factory):
    """A folder in GPT-2's shape, some tokens, and their logits. It needs no network."""
    torch.manual_seed(0)
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config()).eval()
    tokens = torch.randint(model.config.vocab_size, (1, 264))
    folder = tmp_path_factory.mktemp("gpt2")
    with torch.no_grad():
        # Biases start at zero and gains at one, which would hide a mistake in their use.
        for parameter in model.parameters():
            parameter.add_(0.02 * torch.randn_like(parameter))
        model.save_pretrained(folder)
        return folder, tokens.numpy(), model(tokens).logits.numpy()


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=needs_gpu)])
def test_random_weights_give_the_same_logits_in_prefill_and_decoding(random_checkpoint, device):
    folder, tokens, expected = random_checkpoint
    with mx.stream(getattr(mx, device)):
        model = gpt2.GPT2.load(folder)
        cache = model.new_cache()
        # The cache grows at position 256.
        pieces = np.split(tokens, range(248, tokens.shape[1]), axis=1)
        logits = [np.array(model.logits(model(mx.array(piece), cache))) for piece in pieces]
    np.testing.assert_allclose(np.concatenate(logits, axis=1), expected, atol=1e-4)
