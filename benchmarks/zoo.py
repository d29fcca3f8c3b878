"""Unmodified mlx-lm on the shapes of published models, beside MLX's own CUDA backend.

Both sides answer to the name `mlx`, so each runs zoo_trial.py in a process of its own. So does
the other peer of LoRA, zoo_peft.py.
"""

import functools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.floors import report_floor
from benchmarks.harness import Report
from benchmarks.models.published import MODELS
from benchmarks.sides import OURS

TITLES = {
    "decode": "a token after 520, Python included",
    "device": "a token with the host out of the way",
    "prefill": "prefill of 2,048 tokens",
    "batch": "a step of 32 sequences",
    "host": "building and submitting a token",
    "new-length": "prefill of about 1,900 tokens, each length new",
    "new-prompts": "the first token of 50 prompts of new lengths, after five others",
    "sample": "a token drawn with top-p and top-k",
    "serve": "96 requests that join and leave a batch, per token",
    "long": "a token after 16,400",
    "long-8-bit": "a token after 16,400, with an 8-bit cache",
    "lora": "a step of LoRA on 4 x 512 tokens",
    "lora-limit": "the same step under a limit of 10 GB",
    "lora-new-length": "LoRA with a new length in each step, per 2,048 tokens",
}
USUAL = ("decode", "device", "prefill", "batch")
PARTS = {
    "qwen3-8b-q4": tuple(TITLES),
    "qwen3-30b-a3b-q4": (*USUAL, "new-prompts", "lora"),
    "qwen3.5-9b-q4": (*USUAL, "lora"),
}
# It gives adapters to the same layers only in a dense model.
BESIDE_PEFT = ("qwen3-8b-q4",)
# MLX compiles for minutes.
TIMEOUT = 1200


def trial(module: str, *arguments: str) -> dict[str, Any]:
    output = subprocess.check_output(
        [sys.executable, "-m", f"benchmarks.{module}", *arguments],
        cwd=Path(__file__).parents[1],
        timeout=TIMEOUT,
    )
    results: dict[str, Any] = json.loads(output.splitlines()[-1])
    return results


def measure(model: str, report: Report) -> None:
    parts = PARTS.get(model, USUAL)
    results = {OURS: trial("zoo_trial", OURS, model, *parts)}
    if "absent" in results[OURS]:
        report.heading(model)
        report.line("mlx-lm", "absent", results[OURS]["absent"])
        return
    if "mlx" in report.peers:
        with report.attempt(f"{model}: mlx"):
            results["mlx"] = trial("zoo_trial", "mlx", model, *parts)
    with_peft = dict(results)
    for peer in ("torch", "torch.compile"):
        if peer in report.peers and model in BESIDE_PEFT:
            with report.attempt(f"{model}: {peer}"):
                with_peft[f"peft in bfloat16, {peer}"] = trial("zoo_peft", peer, model)
    for part in parts:
        report.heading(f"{model}: {TITLES[part]}")
        ours = results[OURS][part]
        for side, result in (with_peft if part == "lora" else results).items():
            if "absent" in result:
                report.line(side, "absent", result["absent"])
            elif part in result:
                report.beside(
                    side, result[part]["seconds"], ours["seconds"], result[part]["remark"]
                )
        report_floor(report, ours["seconds"], ours["moved"], ours["operations"])


WORKLOADS = {model: functools.partial(measure, model) for model in MODELS}
