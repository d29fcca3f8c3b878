"""Batches whose requests come and go, with the adapters and without them."""

import copy
import gc
import http.client
import importlib
import inspect
import json
import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType, SimpleNamespace
from unittest import mock
from urllib.parse import urlsplit

import mlx_like.core as mx
import numpy as np
import pytest
from workflows import PATIENCE, WORDS, mlx_lm, post_together, save_tokenizer, server_thread, text_of

from mlx_like import _adapters
from mlx_like.utils import tree_flatten

generate = importlib.import_module("mlx_lm.generate")
make_sampler = mlx_lm.sample_utils.make_sampler

SIZES = {
    "vocab_size": len(WORDS),
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 16,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000.0,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": False,
}
# Plain caches alone, beside a window's, and beside a recurrent state.
ARCHITECTURES = {
    "qwen3": {},
    "gemma3_text": {"sliding_window": 8, "sliding_window_pattern": 2},
    "qwen3_5": {
        "full_attention_interval": 2,
        "linear_num_value_heads": 2,
        "linear_num_key_heads": 1,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
    },
}


def config_of(architecture):
    return SIZES | ARCHITECTURES[architecture] | {"model_type": architecture}


def model_of(architecture, dtype=mx.float32):
    family = importlib.import_module(f"mlx_lm.models.{architecture}")
    mx.random.seed(0)
    model = family.Model(family.ModelArgs.from_dict(config_of(architecture)))
    model.set_dtype(dtype)
    mx.eval(model.parameters())
    return model.eval() or model


def words(draw, least, most):
    return [draw.randrange(1, len(WORDS)) for _ in range(draw.randrange(least, most))]


def any_sampler(draw):
    settings = [
        {},
        {"temp": draw.uniform(0.5, 1.5)},
        {"temp": draw.uniform(0.5, 1.5), "top_p": draw.uniform(0.3, 0.99)},
        {"temp": 0.8, "top_p": 0.9, "min_p": 0.4, "min_tokens_to_keep": 3, "top_k": 20},
        {"temp": 1.0, "xtc_probability": 0.5, "xtc_threshold": 0.005},
    ]
    own = [None, lambda logprobs: mx.random.categorical(2 * logprobs).astype(mx.int32)]
    return draw.choice([*(make_sampler(**each) for each in settings), *own])


def any_processors(draw):
    make = mlx_lm.sample_utils.make_logits_processors
    penalties = make({7: 2.0}, repetition_penalty=1.3, presence_penalty=0.5, frequency_penalty=0.2)
    return draw.choice([None, None, penalties, [lambda _, logits: logits.astype(mx.float32) / 2]])


def serve(model, *, processors=lambda draw: None, between_steps=lambda generator: None):
    """Requests join, end and are cancelled. Some outlast the caches' spare room."""
    draw, requests = random.Random(1), {}
    generator = generate.BatchGenerator(model, completion_batch_size=6, prefill_batch_size=3)
    mx.random.seed(2)
    for step in range(1000):
        if step < 60 and draw.random() < 0.4:
            prompt, limit = words(draw, 1, 70), 280 if len(requests) == 5 else draw.randrange(1, 25)
            (uid,) = generator.insert(
                [prompt],
                [limit],
                samplers=[any_sampler(draw)],
                logits_processors=[processors(draw)],
            )
            requests[uid] = SimpleNamespace(prompt=prompt, tokens=[], logprobs=[], cache=None)
        prompts, responses = generator.next()
        if step >= 60 and not prompts and not responses:
            return list(requests.values())
        for response in responses:
            request = requests[response.uid]
            request.tokens.append(response.token)
            request.logprobs.append(np.array(response.logprobs.astype(mx.float32)))
            assert response.logprobs[response.token].item() == request.logprobs[-1][response.token]
            request.cache = response.prompt_cache
        if step % 11 == 10:
            generator.remove([each.uid for each in responses[::2][:2] if each.uid != 5])
        between_steps(generator)
    raise AssertionError("The requests do not end.")


def without_adapters():
    names = ("GenerationBatch", "PromptProcessingBatch", "BatchGenerator")
    originals = {name: getattr(generate, name).__wrapped__ for name in names}
    return mock.patch.multiple(generate, **originals)


def after_a_departure(model, **options):
    """The first of four requests has left, so the last one has taken its row."""
    generator = generate.BatchGenerator(model, **options)
    generator.insert([[1, 2], [3, 4, 5], [6] * 9, [7] * 5], [1, 9, 9, 9])
    generator.next_generated()
    return generator


def check_as_alone(model, requests):
    for request in (each for each in requests if each.tokens):
        logits = model(mx.array([request.prompt + request.tokens + [1]]))[0]
        alone = np.array(logits - mx.logsumexp(logits, axis=1, keepdims=True))
        np.testing.assert_allclose(request.logprobs, alone[len(request.prompt) - 1 : -2], atol=1e-3)
        if request.cache:
            resumed = model(mx.array([[1]]), cache=request.cache)[0, 0]
            np.testing.assert_allclose(resumed, logits[-1], atol=1e-3)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_request_in_a_changing_batch_gets_the_logits_that_it_gets_alone(architecture):
    model = model_of(architecture)
    requests = serve(model)
    assert sum(each.cache is not None for each in requests) > 10
    check_as_alone(model, requests)


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16], ids=str)
def test_a_seed_gives_the_tokens_that_it_gives_without_the_adapters(dtype):
    model = model_of("qwen3", dtype)
    found = serve(model, processors=any_processors)
    with without_adapters():
        expected = serve(model, processors=any_processors)
    assert [each.tokens for each in found] == [each.tokens for each in expected]


def test_a_model_may_assign_to_its_cache():
    model = model_of("qwen3")

    def assigning(tokens, cache):
        logits = model(tokens, cache=cache)
        cache[-1].keys = mx.depends(cache[-1].keys, logits)
        return logits

    assigning.layers = model.layers
    check_as_alone(model, serve(assigning))


def test_code_that_reads_a_batchs_caches_finds_the_requests_in_order():
    def check_offsets(generator):
        batch = generator._generation_batch
        for layer in batch.prompt_cache:
            assert layer.offset.tolist() == [len(tokens) for tokens in batch.tokens]
            assert len(layer.keys) == len(batch)

    model = model_of("qwen3")
    check_as_alone(model, serve(model, between_steps=check_offsets))


def erase_values(batch):
    batch.prompt_cache[0].values[1] = 0


def shift_positions(batch):
    for layer in batch.prompt_cache:
        layer.offset += mx.array([5, 0, 3])


def pickle_caches(batch):
    batch.prompt_cache = pickle.loads(pickle.dumps(batch.prompt_cache))


def force_tokens(batch):
    batch._next_tokens = mx.array([5, 6, 7])


def step_as_a_subclass_may(batch):
    getattr(type(batch), "__wrapped__", type(batch))._step(batch)


@pytest.mark.parametrize(
    "change", [erase_values, shift_positions, pickle_caches, force_tokens, step_as_a_subclass_may]
)
def test_a_change_to_a_running_batch_does_what_it_does_without_the_adapters(change):
    def run():
        generator = generate.BatchGenerator(model_of("qwen3"))
        generator.insert([[3, 4, 5], [6] * 9, [7] * 5], [4, 6, 9])
        generator.next_generated()
        change(generator._generation_batch)
        generator.insert([[8] * 20], [3])
        steps = iter(generator.next_generated, [])
        return [(r.uid, r.token, r.logprobs[r.token].item()) for step in steps for r in step]

    with without_adapters():
        expected = run()
    np.testing.assert_allclose(run(), expected, atol=1e-4)


def test_caches_that_other_code_holds_stay_in_order():
    generator = after_a_departure(model_of("qwen3"))
    layer = generator._generation_batch.prompt_cache[0]
    assert layer.offset.tolist() == [4, 10, 6]
    generator.remove([1])
    generator.next_generated()
    assert layer.offset.tolist() == [11, 7]


def test_a_model_may_write_into_its_cache():
    model = model_of("qwen3")

    def writing(tokens, cache):
        logits = model(tokens, cache=cache)
        cache[0].values[..., 0] = 1
        return logits

    def run():
        generator = after_a_departure(writing)
        return [np.array(r.logprobs) for step in iter(generator.next_generated, []) for r in step]

    writing.layers = model.layers
    with without_adapters():
        expected = run()
    np.testing.assert_allclose(run(), expected, atol=1e-4)


def test_asking_for_the_caches_size_moves_no_row():
    generator = after_a_departure(model_of("qwen3"))
    caches = generator._generation_batch._caches
    assert generator.prompt_cache_nbytes == sum(layer.nbytes for layer in caches.layers) > 0
    assert caches.rows == [1, 2, 0]


@pytest.mark.parametrize("length", [25, 26])
def test_a_finished_requests_cache_holds_little_more_than_it_reports(length):
    model = model_of("qwen3")
    generator = generate.BatchGenerator(model)
    generator.insert([[1] * length] * 4, [2] * 4)
    caches = [r.prompt_cache for step in iter(generator.next_generated, []) for r in step]
    layers = [layer for cache in caches if cache for layer in cache]
    reported = sum(layer.nbytes for layer in layers)
    mx.synchronize(generator.stream)
    gc.collect()
    before = mx.get_active_memory()
    del caches, layers
    assert reported <= before - mx.get_active_memory() <= 1.25 * reported


def test_processors_that_every_request_has_may_change_the_width_and_the_dtype():
    processors = [lambda _, logits: logits[:, :100].astype(mx.float16)]
    generator = after_a_departure(model_of("qwen3"), logits_processors=processors)
    rows = [response.logprobs for response in generator.next_generated()]
    assert [(row.shape, row.dtype) for row in rows] == [((100,), mx.float16)] * 3


@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), lambda x: type(x)(x)],
    ids=["copy", "deepcopy", "pickle", "constructor"],
)
def test_logprobs_can_be_copied(duplicate):
    response, *_ = after_a_departure(model_of("qwen3")).next_generated()
    found = duplicate(response.logprobs)
    assert found[response.token].item() == max(response.logprobs.tolist())
    assert found.tolist() == response.logprobs.tolist()


def test_the_drawn_tokens_logprob_follows_a_write_through_numpy():
    with mx.stream(mx.cpu):
        generator = after_a_departure(model_of("qwen3"), stream=mx.default_stream(mx.cpu))
        response, *_ = generator.next_generated()
        np.asarray(response.logprobs)[response.token] = 7
        assert response.logprobs[response.token].item() == 7


def test_the_drawn_tokens_logprob_needs_no_transfer_and_follows_a_change():
    generator = generate.BatchGenerator(model_of("qwen3"))
    generator.insert([[1, 2], [3, 4]])
    response, _ = generator.next_generated()
    mx.synchronize(generator.stream)
    before = mx.counters()
    logprob = response.logprobs[response.token].item()
    assert all(mx.counters()[name] == before[name] for name in ("plan_hits", "bytes_copied"))
    response.logprobs *= 2
    assert response.logprobs[response.token].item() == 2 * logprob


def test_requests_join_and_leave_without_new_plans_or_copies_of_the_batch():
    model = model_of("qwen3")

    def rises(count):
        draw, generator, before = (
            random.Random(count),
            generate.BatchGenerator(model),
            mx.counters(),
        )
        generator.insert(
            [words(draw, 16, 80) for _ in range(count)],
            [draw.randrange(16, 48) for _ in range(count)],
            samplers=[make_sampler(0.7, 0.95) for _ in range(count)],
        )
        steps = len(list(iter(generator.next_generated, [])))
        mx.synchronize(generator.stream)
        return {name: total - before[name] for name, total in mx.counters().items()}, steps

    rises(48)
    counts, steps = rises(96)
    assert counts["plan_misses"] <= 8
    # A sampler for each row would take 32 times several.
    assert counts["kernels"] < 150 * steps
    batch_bytes = 32 * 256 * SIZES["head_dim"] * 4 * 2 * SIZES["num_hidden_layers"]
    assert counts["bytes_copied"] < batch_bytes


def test_prompts_that_follow_each_other_never_share_a_cache():
    generator = generate.BatchGenerator(model_of("qwen3"), completion_batch_size=8)
    generator.insert([[1] * (2 + uid % 5) for uid in range(20)], [*range(2, 22)])
    with mock.patch.multiple(mlx_lm.models.cache.BatchKVCache, extend=None, filter=None):
        steps = list(iter(generator.next_generated, []))
    assert sum(map(len, steps)) == sum(range(2, 22))


def test_a_running_batch_waits_for_a_prompt_only_while_it_is_timed():
    model, gate = model_of("qwen3"), mx.Event()
    generator = after_a_departure(model)

    def is_read_at_once(model):
        generator._prompt_batch.model = model
        generator.insert([[8] * 20])
        generator.next()
        return generator._prompt_batch.prompt_cache[-1].keys.is_ready()

    def held(tokens, cache):
        gate.wait()
        return model(tokens, cache=cache)

    with generator.stats():
        assert is_read_at_once(model)
    generator.next()
    try:
        assert not is_read_at_once(held)
    finally:
        gate.signal()


def test_the_padding_of_unequal_prompts_is_known_before_they_are_read():
    model, gate = model_of("qwen3"), mx.Event()
    generator = after_a_departure(model)
    generator._prompt_batch.model = lambda tokens, cache: gate.wait() or model(tokens, cache=cache)
    generator.insert([[8] * 20, [9] * 5])
    try:
        generator.next()
        layer = generator._prompt_batch.prompt_cache[-1]
        assert layer.left_padding.is_ready()
        assert (layer.left_padding.tolist(), layer.offset.tolist()) == ([0, 15], [19, 4])
    finally:
        gate.signal()


@pytest.mark.parametrize("is_chosen", [False, True])
def test_prompts_get_a_gpu_stream_of_their_own_unless_the_caller_chose_one(is_chosen):
    model, device, streams = model_of("qwen3"), mx.default_device(), {}

    def noting(tokens, cache):
        streams[tokens.shape[1]] = mx.default_stream(device)
        return model(tokens, cache=cache)

    noting.layers = model.layers
    generator = after_a_departure(noting, stream=mx.new_stream(device) if is_chosen else None)
    generator.insert([[8] * 20])
    generator.next()
    assert (streams[19] == streams[1]) == (is_chosen or device == mx.cpu)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (("logits[:, -1, :]", "logits[:, -1, :] / self.scale"), "also uses scale"),
        (("logits[:, -1, :]", "logits[:, -1, :] / 2"), "other results"),
        (("def filter(self, keep: List[int]", "def filter(self, keep, trim=True"), "filter takes"),
    ],
)
def test_a_batch_class_that_has_changed_is_left_alone_with_one_warning(change, reason):
    module = ModuleType(generate.__name__)
    module.__package__ = generate.__package__
    exec(inspect.getsource(generate).replace(*change), vars(module))
    original, state = module.GenerationBatch, mx.random.state[0].tolist()
    with pytest.warns(RuntimeWarning, match=reason) as seen:
        _adapters.ADAPTERS[generate.__name__][0].apply(module)
    assert len(seen) == 1
    assert module.GenerationBatch is original
    assert mx.random.state[0].tolist() == state


def stream_and_leave(address, body):
    connection = http.client.HTTPConnection(urlsplit(address).netloc, timeout=PATIENCE)
    try:
        connection.request("POST", "/v1/completions", json.dumps(body | {"stream": True}))
        with connection.getresponse() as reply:
            assert any(line.startswith(b"data") for line in reply)
    finally:
        connection.close()


def test_the_servers_memory_is_flat_under_64_clients_of_which_some_leave(tmp_path):
    model, draw = model_of("qwen3"), random.Random(0)
    (tmp_path / "config.json").write_text(json.dumps(config_of("qwen3")))
    mx.save_safetensors(str(tmp_path / "model.safetensors"), dict(tree_flatten(model.parameters())))
    save_tokenizer(tmp_path)

    def body(limit):
        settings = {"temperature": draw.choice([0, 0.7, 1]), "top_p": draw.choice([0.9, 1])}
        # The first word ends a text.
        return settings | {
            "prompt": text_of(words(draw, 20, 40)),
            "max_tokens": limit,
            "logit_bias": {"0": -1e4} if limit < 100 else None,
        }

    def memory_after_a_round(address):
        limits = [draw.randrange(4, 20) for _ in range(48)]
        with ThreadPoolExecutor(16) as pool:
            leaving = [pool.submit(stream_and_leave, address, body(5000)) for _ in range(16)]
            choices = post_together(f"{address}/v1/completions", [body(n) for n in limits])
            for client in leaving:
                client.result()
        assert [len(choice["text"].split()) for choice in choices] == limits
        # Those who left are gone by the time that this one ends.
        post_together(f"{address}/v1/completions", [body(30)])
        # The server keeps the last ten caches, and a leaver's is as long as its timing made it.
        post_together(f"{address}/v1/completions", [body(30) for _ in range(10)])
        # It holds on to a part of its last batch, whose size also depends on timing.
        post_together(f"{address}/v1/completions", [body(30)])
        gc.collect()
        return mx.get_active_memory()

    with server_thread(tmp_path) as address:
        first, *later = (memory_after_a_round(address) for _ in range(5))
    row_bytes = 300 * SIZES["head_dim"] * 4 * 2 * SIZES["num_hidden_layers"]
    assert max(later) < first + 4 * row_bytes
