"""Runs packages that are built on MLX, with small models, beside MLX's CPU wheel.

With no names it tries them all, on the default device, and writes their table in docs/from-mlx.md.
"""

import argparse
import importlib
import importlib.metadata
import json
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

PAGE = Path(__file__).resolve().parent.parent / "docs" / "from-mlx.md"
TABLE = re.compile(r"\| package \| version \|.*?\n\n", re.DOTALL)
TOLERANCE = 1e-3
TOKENS = 8

# What a package gives: a text, and the numbers behind it.
Result = tuple[str, NDArray[np.float32]]


def _module(name: str) -> Any:
    """`mlx` is one framework in each worker, and must not be imported before that is settled."""
    return importlib.import_module(name)


def _in_float32(model: Any) -> Any:
    model.set_dtype(_module("mlx.core").float32)
    return model


def _streamed(steps: Any) -> Result:
    pairs = [(step.text, np.array(step.logprobs)) for step in steps]
    return "".join(text for text, _ in pairs), np.stack([scores for _, scores in pairs])


def _chat(folder: str) -> Result:
    package = _module("mlx_lm")
    model, tokenizer = package.load(folder)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True)
    return _streamed(package.stream_generate(_in_float32(model), tokenizer, prompt, TOKENS))


def _describe_image(folder: str) -> Result:
    package = _module("mlx_vlm")
    model, processor = package.load(folder)
    processor.image_processor.do_image_splitting = False
    image = _module("PIL.Image").new("RGB", (64, 64), "white")
    image.paste("red", (16, 16, 48, 48))
    prompt = package.apply_chat_template(processor, model.config, "What is this?", num_images=1)
    return _streamed(
        package.stream_generate(_in_float32(model), processor, prompt, [image], max_tokens=TOKENS)
    )


def _embed(folder: str) -> Result:
    package = _module("mlx_embeddings")
    model, tokenizer = package.load(folder)
    texts = ["The cat sleeps.", "A kitten is taking a long nap."]
    inputs = tokenizer.batch_encode_plus(texts, return_tensors="mlx", padding=True)
    output = model(inputs["input_ids"], attention_mask=inputs["attention_mask"])
    return "", np.array(output.text_embeds)


def _melody() -> NDArray[np.float32]:
    pitches = np.repeat([262, 330, 392, 523], 8000)
    return np.asarray(0.3 * np.sin(2 * np.pi * np.cumsum(pitches) / 16000), np.float32)


def _transcribed(text: str, segments: list[dict[str, Any]]) -> Result:
    return text, np.array([[s["avg_logprob"], s["no_speech_prob"]] for s in segments], np.float32)


LISTENING = {"language": "en", "temperature": 0, "sample_len": TOKENS, "no_speech_threshold": None}


def _transcribe_with_audio(folder: str) -> Result:
    model = _in_float32(_module("mlx_audio.stt").load(folder))
    model.dtype = _module("mlx.core").float32
    output = model.generate(_melody(), fp16=False, **LISTENING)
    return _transcribed(output.text, output.segments)


# From the names of `transformers` to those of OpenAI's checkpoints, which mlx-whisper reads.
WHISPER_NAMES = {
    "model.": "",
    ".layers.": ".blocks.",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc": "mlp",
    "embed_tokens": "token_embedding",
    "embed_positions.weight": "positional_embedding",
}


def _convert_whisper(source: Path, target: Path) -> None:
    mx = _module("mlx.core")
    given = json.loads((source / "config.json").read_text())
    config = {"n_mels": given["num_mel_bins"], "n_vocab": given["vocab_size"]}
    for side, half, end in [("audio", "encoder", "source"), ("text", "decoder", "target")]:
        config[f"n_{side}_ctx"] = given[f"max_{end}_positions"]
        config[f"n_{side}_state"] = given["d_model"]
        config[f"n_{side}_head"] = given[f"{half}_attention_heads"]
        config[f"n_{side}_layer"] = given[f"{half}_layers"]
    (target / "config.json").write_text(json.dumps(config))
    weights = {}
    for name, value in mx.load(str(source / "model.safetensors")).items():
        renamed = name
        for old, new in WHISPER_NAMES.items():
            renamed = renamed.replace(old, new)
        weights[renamed] = value.swapaxes(1, 2) if value.ndim == 3 else value
    del weights["encoder.positional_embedding"]
    mx.save_safetensors(str(target / "weights.safetensors"), weights)


def _transcribe_with_whisper(folder: str) -> Result:
    with tempfile.TemporaryDirectory() as converted:
        _convert_whisper(Path(folder), Path(converted))
        transcribe = _module("mlx_whisper").transcribe
        output = transcribe(_melody(), path_or_hf_repo=converted, fp16=False, **LISTENING)
    return _transcribed(output["text"], output["segments"])


# FLUX.2 has no small model. Its prompt comes from the text encoder's first 27 layers.
TINY_FLUX = {
    "transformer_overrides": {
        "num_layers": 1,
        "num_single_layers": 1,
        "num_attention_heads": 1,
        "joint_attention_dim": 3 * 16,
    },
    "text_encoder_overrides": {
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_hidden_layers": 27,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 8,
    },
}


def _save_random_flux(config: Any, tokenizer: str, target: Path) -> None:
    klein = _module("mflux.models.flux2.variants.txt2img.flux2_klein")
    _module("mlx.core").random.seed(0)
    parts = SimpleNamespace(
        vae=klein.Flux2VAE(),
        transformer=klein.Flux2Transformer(**config.transformer_overrides),
        text_encoder=klein.Qwen3TextEncoder(**config.text_encoder_overrides),
    )
    klein.ModelSaver.save_model(parts, None, str(target), klein.Flux2KleinWeightDefinition)
    shutil.copytree(tokenizer, target / "tokenizer", ignore=shutil.ignore_patterns("model.*"))


def _draw(tokenizer: str) -> Result:
    klein = _module("mflux.models.flux2.variants.txt2img.flux2_klein")
    klein.ModelConfig.precision = _module("mlx.core").float32
    config = klein.ModelConfig.flux2_klein_4b()
    vars(config).update(TINY_FLUX)
    with tempfile.TemporaryDirectory() as folder:
        _save_random_flux(config, tokenizer, Path(folder))
        model = klein.Flux2Klein(model_path=folder, model_config=config)
        model.vae.decode_mode = model.vae.DECODE_FULL_PRECISION
        drawn = model.generate_image(0, "A red square", num_inference_steps=2, height=32, width=32)
    # A pixel's rounding may go either way, so this averages each column.
    return "", np.asarray(drawn.image, np.float32).mean(axis=0)


@dataclass
class Trial:
    model: str
    task: str
    run: Callable[[str], Result]
    # What runs, if `model` gives only its tokenizer.
    stand_in: str = ""


SMOL_LM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRIALS = {
    "mlx-lm": Trial(SMOL_LM, "answers a question", _chat),
    "mlx-vlm": Trial("HuggingFaceTB/SmolVLM-256M-Instruct", "describes an image", _describe_image),
    "mlx-whisper": Trial("openai/whisper-tiny", "transcribes four notes", _transcribe_with_whisper),
    "mlx-audio": Trial("openai/whisper-tiny", "transcribes four notes", _transcribe_with_audio),
    "mlx-embeddings": Trial("sentence-transformers/all-MiniLM-L6-v2", "embeds two texts", _embed),
    "mflux": Trial(SMOL_LM, "draws an image", _draw, "a tiny, random FLUX.2"),
}


def _run(framework: str, trial: Trial, folder: str) -> Result:
    if framework == "mlx_like":
        _module("mlx_like.compat").install()
    else:
        # MLX's compiled CPU kernels do not build with every g++.
        os.environ["MLX_DISABLE_COMPILE"] = "1"
    if _module("mlx.core").__name__ != f"{framework}.core":
        raise RuntimeError("`import mlx` must give MLX: python -m mlx_like.compat --disable")
    return trial.run(folder)


def _outcome(trial: Trial) -> tuple[bool, str]:
    """Whether the two agree, and the table's entry."""
    files = ["*.json", "*.txt", "model.safetensors"]
    folder = snapshot_download(trial.model, allow_patterns=files, ignore_patterns=["onnx/*"])
    results = []
    for framework in ("mlx_like", "mlx"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            try:
                results.append(worker.submit(_run, framework, trial, folder).result())
            except Exception as error:
                cause = str(error).partition("\n")[0]
                return False, f"fails under {framework}: `{type(error).__name__}: {cause}`"
    (text, ours), (their_text, theirs) = results
    if text != their_text or ours.shape != theirs.shape:
        return False, f"gives `{text}`, and MLX `{their_text}`"
    difference = np.abs(ours - theirs).max() / np.abs(theirs).max()
    same_text = "the same text; " if text else ""
    return bool(difference < TOLERANCE), f"{same_text}numbers differ by {difference:.0e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="packages to try, writing nothing")
    chosen = parser.parse_args().names
    if unknown := set(chosen) - TRIALS.keys():
        parser.error(f"{min(unknown)} is none of {', '.join(TRIALS)}")
    rows = ["| package | version | model | task | beside MLX |", "| --- | --- | --- | --- | --- |"]
    all_agree = True
    for name in chosen or TRIALS:
        trial, version = TRIALS[name], importlib.metadata.version(name)
        agrees, outcome = _outcome(trial)
        all_agree &= agrees
        model = trial.stand_in or Path(trial.model).name
        rows.append(f"| {name} | {version} | {model} | {trial.task} | {outcome} |")
        print(rows[-1], flush=True)
    if not chosen:
        PAGE.write_text(TABLE.sub(lambda _: "\n".join(rows) + "\n\n", PAGE.read_text(), count=1))
    sys.exit(0 if all_agree else 1)


if __name__ == "__main__":
    main()
