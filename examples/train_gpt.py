"""Trains a small GPT on the characters of a text file, saves it, and prints a sample.

A run that is stopped and resumed has the same losses as one that is not.
"""

import argparse
import dataclasses
import json
import signal
import sys
import threading
import unicodedata
from pathlib import Path
from typing import Any

import mlx_like.core as mx
from tqdm import tqdm

import mlx_like.nn as nn
import mlx_like.optimizers as optim
from mlx_like.utils import tree_flatten, tree_unflatten

WARMUP_STEPS = 20


@dataclasses.dataclass(frozen=True)
class Config:
    """What a checkpoint remembers of the command line, and the characters that the model knows."""

    layers: int
    heads: int
    dims: int
    context: int
    batch: int
    learning_rate: float
    seed: int
    alphabet: str


class GPT(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.tokens = nn.Embedding(len(config.alphabet), config.dims)
        self.positions = nn.Embedding(config.context, config.dims)
        self.blocks = nn.TransformerEncoder(
            config.layers, config.dims, config.heads, activation=nn.gelu_approx
        )

    def __call__(self, tokens: mx.array) -> mx.array:
        x = self.tokens(tokens) + self.positions.weight[: tokens.shape[1]]
        return self.tokens.as_linear(self.blocks(x, "causal"))

    def loss(self, windows: mx.array) -> mx.array:
        return nn.losses.cross_entropy(self(windows[:, :-1]), windows[:, 1:], reduction="mean")


class Run:
    """A model and its optimizer."""

    def __init__(self, config: Config) -> None:
        mx.random.seed(config.seed)
        self.config = config
        self.model = GPT(config)
        warmup = optim.linear_schedule(0, config.learning_rate, WARMUP_STEPS)
        self.optimizer = optim.AdamW(warmup, betas=[0.9, 0.99], bias_correction=True)

    @classmethod
    def load(cls, path: Path) -> "Run":
        loaded: Any = mx.load(str(path), return_metadata=True)
        arrays, metadata = loaded
        if "train_gpt" not in metadata:
            raise ValueError(f"{path} was not saved by this program.")
        run, tree = cls(Config(**json.loads(metadata["train_gpt"]))), tree_unflatten(arrays)
        run.model.load_weights(tree_flatten(tree["model"]))
        run.optimizer.state = tree["optimizer"]
        return run

    def save(self, path: Path) -> None:
        # One file, so that the weights and the optimizer are always from the same step.
        tree = {"model": self.model.parameters(), "optimizer": self.optimizer.state}
        metadata = {"train_gpt": json.dumps(dataclasses.asdict(self.config))}
        mx.save_safetensors(str(path), dict(tree_flatten(tree)), metadata)

    def encode(self, text: str, source: str) -> mx.array:
        codes = {character: code for code, character in enumerate(self.config.alphabet)}
        if unknown := set(text) - codes.keys():
            raise ValueError(f"{source} has {min(unknown)!r}, which the model does not know.")
        return mx.array([codes[character] for character in text])

    def batch(self, data: mx.array, step: int) -> mx.array:
        """It depends on the step alone, so a checkpoint needs no random state."""
        key = mx.random.key(self.config.seed << 32 | step)
        # The modulo reaches every start of a long text, which a float32 draw does not.
        words = mx.random.split(key, self.config.batch)[:, :1]
        starts = words % (data.size - self.config.context)
        return data[starts + mx.arange(self.config.context + 1, dtype=mx.uint32)]

    def train(self, data: mx.array, steps: int, stop: threading.Event, updater: mx.Stream) -> None:
        loss_and_gradients = nn.value_and_grad(self.model, self.model.loss)
        first, loss = int(self.optimizer.step), None
        with tqdm(total=max(steps, first), initial=first, unit="step") as progress:
            for step in range(first, steps):
                if stop.is_set():
                    break
                previous = loss
                loss, gradients = loss_and_gradients(self.batch(data, step))
                gradients = optim.clip_grad_norm(gradients, 1.0)[0]
                with mx.stream(updater):
                    self.optimizer.update(self.model, gradients)
                # Gradients that nobody holds need not be stored.
                del gradients
                mx.async_eval(loss, self.model.state, self.optimizer.state)
                # Reading the loss one step late keeps the device busy meanwhile.
                if previous is not None:
                    progress.set_postfix(loss=f"{float(previous):.3f}", refresh=False)
                progress.update()
        if loss is not None:
            print(f"step {int(self.optimizer.step)}: loss {float(loss):.6f}")

    def sample(self, prompt: mx.array, count: int, temperature: float) -> str:
        mx.random.seed(self.config.seed)
        tokens = prompt
        for _ in range(count):
            logits = self.model(tokens[None, -self.config.context :])[:, -1]
            chosen = (
                mx.random.categorical(logits / temperature) if temperature else logits.argmax(1)
            )
            tokens = mx.concatenate([tokens, chosen.astype(tokens.dtype)])
            mx.async_eval(tokens)
        return "".join(self.config.alphabet[int(code)] for code in tokens)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("text", type=Path, help="the file to learn from")
    add("--encoding", default="utf-8-sig", help="the file's, such as utf-16 or cp1252")
    add("--checkpoint", type=Path, default="gpt.safetensors", help="where to save")
    add("--resume", action="store_true", help="go on from the checkpoint, with its settings")
    add("--steps", type=int, default=1000, help="the step to stop at")
    add("--cpu-optimizer", action="store_true", help="keep the optimizer's state off the GPU")
    add("--prompt", help="the start of the sample; otherwise the text's first character")
    add("--sample", type=int, default=300, help="the characters to add to it")
    add("--temp", type=float, default=0.8, help="0 takes the likeliest character")
    add = parser.add_argument_group("settings of a new run").add_argument
    add("--layers", type=int, default=4, help="transformer blocks")
    add("--heads", type=int, default=4, help="attention heads")
    add("--dims", type=int, default=128, help="features of a character")
    add("--context", type=int, default=64, help="the characters that the model sees")
    add("--batch", type=int, default=16, help="windows of text in a step")
    add("--learning-rate", type=float, default=2e-3, help="the rate after the warm-up")
    add("--seed", type=int, default=0, help="for the weights, the batches and the sample")
    arguments = parser.parse_args()
    for name in ("layers", "heads", "dims", "context", "batch", "learning_rate"):
        if not getattr(arguments, name) > 0:
            parser.error(f"--{name.replace('_', '-')} must be positive")
    for name in ("steps", "sample", "temp", "seed"):
        if not 0 <= getattr(arguments, name) < 2**32:
            parser.error(f"--{name} must be at least 0 and below 2**32")
    if arguments.checkpoint.suffix != ".safetensors":
        parser.error("--checkpoint must end in .safetensors")
    return arguments


def read_text(path: Path, encoding: str) -> str:
    try:
        text = path.read_text(encoding)
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"{path}: {error}. Name its encoding with --encoding.") from error
    if "\0" in text:
        raise ValueError(f"{path} has NUL characters. If it is UTF-16, say so with --encoding.")
    return unicodedata.normalize("NFC", text)


def start(arguments: argparse.Namespace, text: str) -> Run:
    if arguments.resume:
        return Run.load(arguments.checkpoint)
    if arguments.checkpoint.exists():
        raise ValueError(f"{arguments.checkpoint} exists. Add --resume, or name another.")
    arguments.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    settings = {**vars(arguments), "alphabet": "".join(sorted(set(text)))}
    return Run(Config(**{field.name: settings[field.name] for field in dataclasses.fields(Config)}))


def train_and_sample(arguments: argparse.Namespace) -> None:
    text = read_text(arguments.text, arguments.encoding)
    if not text:
        raise ValueError(f"{arguments.text} is empty.")
    run = start(arguments, text)
    if len(text) <= run.config.context:
        raise ValueError(
            f"{arguments.text} has {len(text)} characters, but needs more than the context of "
            f"{run.config.context}."
        )
    data = run.encode(text, str(arguments.text))
    prompt = run.encode(unicodedata.normalize("NFC", arguments.prompt or text[0]), "The prompt")

    # Ctrl-C takes effect between two steps, where the run can be saved.
    stop = threading.Event()
    handler = signal.signal(signal.SIGINT, lambda *_: stop.set())
    updater = mx.default_stream(mx.cpu if arguments.cpu_optimizer else mx.default_device())
    run.train(data, arguments.steps, stop, updater)
    run.save(arguments.checkpoint)
    signal.signal(signal.SIGINT, handler)
    print(f"saved {arguments.checkpoint}", file=sys.stderr)
    if stop.is_set():
        raise KeyboardInterrupt
    print(run.sample(prompt, arguments.sample, arguments.temp))


def main() -> None:
    try:
        train_and_sample(parse_arguments())
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
