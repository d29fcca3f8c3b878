"""Continues a prompt with GPT-2, and prints the text as it comes.

The model runs on the GPU, or on the CPU if there is none. Sampling has a CPU stream of its own.
"""

import argparse
import math
import signal
import sys
import time
from pathlib import Path

import huggingface_hub
import mlx_like.core as mx
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import gpt2

FILES = ["config.json", "model.safetensors", "tokenizer.json"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("prompt", help="the text to continue")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--temp", type=float, default=0.8, help="0 takes the likeliest token")
    parser.add_argument("--max-tokens", type=int, default=100, help="the most tokens to add")
    parser.add_argument("--seed", type=int, help="makes sampling repeat")
    arguments = parser.parse_args()
    if not 0 <= arguments.temp < math.inf:
        parser.error(f"--temp must be finite and at least 0, not {arguments.temp}")
    if arguments.max_tokens < 1:
        parser.error(f"--max-tokens must be at least 1, not {arguments.max_tokens}")
    if arguments.seed is not None and not 0 <= arguments.seed < 2**64:
        parser.error(f"--seed must be from 0 to 2**64 - 1, not {arguments.seed}")
    if not arguments.prompt:
        parser.error("the prompt is empty")
    try:
        arguments.prompt.encode()
    except UnicodeError:
        parser.error("the prompt is not valid UTF-8")
    return arguments


def find_checkpoint(model: str) -> Path:
    folder = Path(model).expanduser()
    if not folder.is_dir():
        if model.startswith(("/", ".", "~")) or folder.exists():
            raise ValueError(f"{model} is not a folder.")
        try:
            folder = Path(huggingface_hub.snapshot_download(model, allow_patterns=FILES))
        except Exception as error:  # The hub's errors share no narrower base.
            raise ValueError(
                f"{model} is not a folder, and could not be had from the hub: {error}"
            ) from error
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise ValueError(f"{model} has no {', '.join(missing)}.")
    return folder


def load_tokenizer(path: Path) -> Tokenizer:
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises plain Exceptions.
        raise ValueError(f"{path} is not a tokenizer: {error}") from error


def run(arguments: argparse.Namespace) -> None:
    folder = find_checkpoint(arguments.model)
    model, tokenizer = gpt2.GPT2.load(folder), load_tokenizer(folder / "tokenizer.json")
    prompt, context = tokenizer.encode(arguments.prompt).ids, model.config.n_positions
    if len(prompt) >= context:
        raise ValueError(f"The prompt has {len(prompt)} tokens; at most {context - 1} fit.")
    if arguments.seed is not None:
        mx.random.seed(arguments.seed)

    print(arguments.prompt, end="", flush=True)
    # A token may end inside a character, whose bytes the decoder then holds back.
    decoder = DecodeStream(skip_special_tokens=False)
    start, times = time.perf_counter(), []
    for token in gpt2.generate(model, prompt, arguments.max_tokens, arguments.temp):
        times.append(time.perf_counter() - start)
        print(decoder.step(tokenizer, token) or "", end="", flush=True)
    print()

    summary = f"{len(times)} tokens on {mx.default_device()}"
    if len(times) > 1:
        rate = (len(times) - 1) / (times[-1] - times[0])
        summary += f": the first after {times[0]:.2f} s, then {rate:.1f} a second"
    if len(prompt) + len(times) == context:
        summary += f"; the context of {context} tokens is full"
    print(f"[{summary}]", file=sys.stderr)


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        run(parse_arguments())
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print()
        sys.exit(130)


if __name__ == "__main__":
    main()
