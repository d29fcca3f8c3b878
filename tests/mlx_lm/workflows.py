"""What people do with mlx-lm, through its public functions and its command line."""

import contextlib
import json
import queue
import signal
import socket
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import ThreadingHTTPServer
from types import SimpleNamespace
from unittest import mock

import mlx_like.core as mx
import numpy as np
import tokenizers
import transformers

import mlx_like.compat

mlx_like.compat.install()

import mlx_lm  # noqa: E402
from mlx_lm import lora, server  # noqa: E402
from mlx_lm.generate import generate_step  # noqa: E402
from mlx_lm.tuner.callbacks import TrainingCallback  # noqa: E402
from mlx_lm.tuner.datasets import load_dataset  # noqa: E402

# Seconds after which something that should have happened is taken never to happen.
PATIENCE = 200
WORDS = [f"w{index}" for index in range(256)]


def text_of(tokens):
    return " ".join(WORDS[token] for token in tokens)


def save_tokenizer(folder):
    vocabulary = {word: index for index, word in enumerate(WORDS)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token=WORDS[0]))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token=WORDS[0])
    wrapped.save_pretrained(folder)


def greedy(model, prompt, count, **options):
    """The next tokens, and the log-probabilities that each was chosen from."""
    steps = list(generate_step(mx.array(prompt), model, max_tokens=count, **options))
    return [token for token, _ in steps], np.array([row.astype(mx.float32) for _, row in steps])


@contextlib.contextmanager
def server_process(folder):
    """Runs `mlx_lm.server` on a free loopback port, and gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # A shell's background jobs ignore the interrupt that ends the server.
    command = ["env", "--default-signal=INT"]
    command += [sys.executable, "-m", "mlx_like.compat", "-m", "mlx_lm", "server"]
    command += ["--model", str(folder), "--host", "127.0.0.1", "--port", str(port)]
    listening = queue.Queue()

    def watch(log):
        for line in log:
            sys.stderr.write(line)
            if "Starting httpd" in line:
                listening.put(True)
        listening.put(False)

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        watcher = threading.Thread(target=watch, args=[process.stderr])
        watcher.start()
        try:
            assert listening.get(timeout=PATIENCE), "the server did not start"
            yield f"http://127.0.0.1:{port}"
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
            watcher.join()


class Listener(ThreadingHTTPServer):
    # With the default of 5, the kernel resets some of the clients that connect together.
    request_queue_size = 128


@contextlib.contextmanager
def server_thread(folder):
    """The same in this process, which saves importing `transformers` again."""
    with (
        mock.patch("sys.argv", ["server", "--model", str(folder)]),
        mock.patch.object(server, "run") as run,
    ):
        server.main()
    _, _, provider = run.call_args.args
    generator = server.ResponseGenerator(provider, server.LRUPromptCache())
    with contextlib.ExitStack() as stack:
        stack.callback(generator.stop_and_join)
        handler = partial(server.APIHandler, generator)
        listener = stack.enter_context(Listener(("127.0.0.1", 0), handler))
        threading.Thread(target=listener.serve_forever).start()
        stack.callback(listener.shutdown)
        yield f"http://127.0.0.1:{listener.server_port}"


def post_together(url, bodies):
    """Sends all the requests at once, and gives the first choice of each reply."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(body):
        with direct.open(url, json.dumps(body).encode(), PATIENCE) as reply:
            return json.load(reply)["choices"][0]

    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(post, bodies))


class ValidationLosses(TrainingCallback, list):
    def on_val_loss_report(self, report):
        self.append(report["val_loss"])


def fine_tune(folder, texts, work, **options):
    """Trains adapters into `work`, and gives the loss on the texts before and after."""
    for part in ("train", "valid"):
        (work / f"{part}.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    paths = {"model": str(folder), "data": str(work), "adapter_path": str(work)}
    settings = lora.CONFIG_DEFAULTS | paths | {"train": True, "batch_size": len(texts)} | options
    arguments = SimpleNamespace(**settings)
    model, tokenizer = mlx_lm.load(arguments.model)
    train, valid, _ = load_dataset(arguments, tokenizer)
    losses = ValidationLosses()
    lora.train_model(arguments, model, train, valid, losses)
    return losses[0], losses[-1]


def loss_of(model, tokenizer, text):
    tokens = mx.array(tokenizer.encode(text))
    logits = model(tokens[None, :-1])[0].astype(mx.float32)
    chosen = mx.take_along_axis(logits, tokens[1:, None], axis=1)[:, 0]
    return (mx.logsumexp(logits, axis=1) - chosen).mean().item()
