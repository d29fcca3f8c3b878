"""A prompt gets the same results in a padded batch as alone."""

import mlx_like.core as mx
import pytest
from workflows import mlx_lm

from mlx_lm_table import PROMPTS, random_model

pytestmark = pytest.mark.filterwarnings(r"error:\[compat\]")


@pytest.mark.parametrize("name", ["nemotron_h", "olmo_hybrid"])
@pytest.mark.parametrize("prefill_step_size", [3, 64])
def test_padding_changes_no_recurrent_state(name, prefill_step_size):
    from mlx_lm.generate import BatchGenerator

    model = random_model(name)

    def logprobs_of(prompts):
        generator = BatchGenerator(model, prefill_step_size=prefill_step_size)
        rows = {uid: [] for uid in generator.insert(prompts, [3] * len(prompts))}
        while responses := generator.next_generated():
            for response in responses:
                rows[response.uid].append(response.logprobs)
        generator.close()
        return [mx.stack(row) for row in rows.values()]

    for prompt, found in zip(PROMPTS, logprobs_of(PROMPTS), strict=True):
        assert mx.allclose(found, logprobs_of([prompt])[0], atol=1e-3)


def test_padding_on_the_left_is_not_convolved():
    model, prompt = random_model("olmo_hybrid"), PROMPTS[1]
    layer, x = model.layers[0], model.model.embed_tokens(mx.array([[9, 9, *prompt]]))
    cache = mlx_lm.models.cache.ArraysCache(4, left_padding=[2])
    padded = layer(x, cache.make_mask(x.shape[1]), cache)
    assert mx.allclose(padded[:, 2:], layer(x[:, 2:]), atol=1e-4)
