"""Runs a tiny random model of each architecture of mlx-lm, and compares the results with MLX's.

With no names it tries them all, on the default device, and writes docs/mlx-lm.md.
"""

import argparse
import copy
import faulthandler
import importlib
import importlib.metadata
import importlib.util
import io
import multiprocessing
import os
import pkgutil
import sys
import textwrap
import zlib
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mlx_lm_configs import VOCABULARY, architecture, tiny_config

# Numbers, or why there are none.
Result = NDArray[np.float32] | str

PAGE = Path(__file__).resolve().parent.parent / "docs" / "mlx-lm.md"
HEADING = "## Architectures\n"
# The first is longer than the sliding windows.
PROMPTS = [np.random.default_rng(n).integers(1, VOCABULARY, n).tolist() for n in (13, 5)]
AGREES = "agrees with MLX"


def _module(name: str) -> Any:
    """`mlx` is one framework in each worker, and must not be imported before that is settled."""
    return importlib.import_module(name)


def _start_worker(framework: str) -> None:
    faulthandler.enable()
    sys.stdout = io.StringIO()
    if framework == "mlx_like":
        _module("mlx_like.compat").install()
    else:
        # MLX's compiled CPU kernels do not build with every g++.
        os.environ["MLX_DISABLE_COMPILE"] = "1"


def random_model(name: str) -> Any:
    mx = _module("mlx.core")

    def draw(path: str, old: Any) -> Any:
        random = np.random.default_rng(zlib.crc32(path.encode()))
        if old.dtype == mx.uint32:
            return mx.array(random.integers(2**32, size=old.shape, dtype=np.uint32))
        if not mx.issubdtype(old.dtype, mx.floating):
            return old
        if old.ndim < 2:
            size = 0.1 if path.endswith("bias") else 1.0
            return mx.array(size * random.uniform(0.5, 1.0, old.shape))
        return mx.array(random.normal(0.0, max(old.shape[-2:]) ** -0.5, old.shape))

    module = architecture(name)
    model = module.Model(module.ModelArgs.from_dict(copy.deepcopy(tiny_config(name))))
    model.update(_module("mlx.utils").tree_map_with_path(draw, model.parameters()))
    model.eval()
    return model


def _decode(model: Any) -> Any:
    """The logits of a prompt, and of two steps through the cache."""
    mx = _module("mlx.core")
    cache = _module("mlx_lm.models.cache").make_prompt_cache(model)
    return mx.concatenate([model(mx.array([t]), cache=cache) for t in (PROMPTS[0], [3], [5])], 1)


def _decode_halves(model: Any) -> Any:
    model.set_dtype(_module("mlx.core").bfloat16)
    return _decode(model).astype(_module("mlx.core").float32)


def _decode_quantized(model: Any) -> Any:
    _module("mlx_lm.utils").quantize_model(model, {}, group_size=32, bits=4)
    return _decode(model)


def _decode_batch(model: Any) -> Any:
    """The log-probabilities of three steps after prompts of different lengths."""
    generator = _module("mlx_lm.generate").BatchGenerator(model)
    generator.insert(PROMPTS, [3] * len(PROMPTS))
    rows = []
    while responses := generator.next_generated():
        rows += [response.logprobs for response in responses]
    generator.close()
    return _module("mlx.core").stack(rows)


def _gradient(model: Any) -> Any:
    mx, nn = _module("mlx.core"), _module("mlx.nn")
    tokens = mx.array(PROMPTS[:1])

    def loss() -> Any:
        return nn.losses.cross_entropy(model(tokens[:, :-1]), tokens[:, 1:]).mean()

    model.train()
    _, gradients = nn.value_and_grad(model, loss)()
    leaves = sorted(_module("mlx.utils").tree_flatten(gradients))
    return mx.concatenate([leaf.flatten() for _, leaf in leaves])


CHECKS: dict[str, Callable[[Any], Any]] = {
    "float32": _decode,
    "bfloat16": _decode_halves,
    "4 bits": _decode_quantized,
    "batch": _decode_batch,
    "gradient": _gradient,
}
TOLERANCE = 1e-3
HALF_TOLERANCE = 0.1
METHOD = (
    "Each is a text model of about four layers, with random weights. It runs a prompt and two "
    "cached steps in *float32*, *bfloat16* and *4 bits*, generates for a *batch* of unequal "
    "prompts, and takes the *gradient* of a loss. A check agrees if no number differs from that of "
    f"MLX's CPU wheel by {TOLERANCE} of the largest. In bfloat16 the median difference must be "
    f"under {HALF_TOLERANCE} of the median magnitude, and a mixture of experts is compared with "
    "MLX's float32. Image encoders and the layouts of published checkpoints are not tried."
)


def _reason(error: BaseException) -> str:
    if isinstance(error, SystemExit) and isinstance(error.__context__, ImportError):
        error = error.__context__
    sentence = str(error).partition("\n")[0].partition(". ")[0]
    # A stream's number depends on what the worker ran before.
    sentence = sentence.partition(", and its stream is")[0]
    return f"`{sentence.replace('mlx_lm.models.', '') or type(error).__name__}`"


def _run(name: str) -> dict[str, Result]:
    """The result of each check, or none if the module is only a part of other models."""
    results: dict[str, Result] = {}
    for title, check in CHECKS.items():
        try:
            if not hasattr(architecture(name), "Model"):
                break
            results[title] = np.array(check(random_model(name)), np.float32)
        except (Exception, SystemExit) as error:
            results[title] = _reason(error)
    return results


def _has_nan(result: Result) -> bool:
    return not isinstance(result, str) and bool(np.isnan(result).any())


def _verdict(title: str, ours: Result, theirs: Result) -> str:
    if isinstance(ours, str):
        return f"fails, {'as it does' if isinstance(theirs, str) else 'but not'} under MLX: {ours}"
    if np.isnan(ours).any():
        return "gives NaN" + (", as it does under MLX" if _has_nan(theirs) else "")
    if isinstance(theirs, str):
        return f"runs, but is not compared, since MLX gives {theirs}"
    finite = np.isfinite(theirs)
    if not np.array_equal(np.isfinite(ours), finite):
        return "differs from MLX in its shape, or in which numbers are finite"
    ours, theirs = ours[finite], theirs[finite]
    if title == "bfloat16":
        # Rounding can send a token to another expert, which the median forgives.
        error, tolerance = np.median(abs(ours - theirs)) / np.median(abs(theirs)), HALF_TOLERANCE
    else:
        error, tolerance = abs(ours - theirs).max() / abs(theirs).max(), TOLERANCE
    return AGREES if error < tolerance else f"differs from MLX by {error:.1e}"


def _describe(verdicts: dict[str, str]) -> str:
    checks = defaultdict(list)
    for title, verdict in verdicts.items():
        checks[verdict].append(title)
    if len(checks) == 1:
        return f"Every check {next(iter(checks))}"
    faults = [
        f"{', '.join(titles)}: {verdict}" for verdict, titles in checks.items() if verdict != AGREES
    ]
    return "; ".join(faults) + ("; the rest agree" if AGREES in checks else "")


def _device() -> str:
    mx = _module("mlx.core")
    return "the CPU" if mx.default_device() == mx.cpu else str(mx.device_info()["device_name"])


def _write_page(outcomes: dict[str, list[str]], device: str) -> None:
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("mlx-lm", "mlx"))
    total = sum(map(len, outcomes.values()))
    rows = [
        f"| {outcome} | {len(names)} | {', '.join(names)} |"
        for outcome, names in sorted(outcomes.items(), key=lambda item: -len(item[1]))
    ]
    lines = [
        PAGE.read_text().partition(HEADING)[0] + HEADING,
        f"`./dev mlx-lm-table` writes this section. It tried {total} architectures on {device},",
        f"with mlx_like {_module('mlx_like.core').__version__}, {versions}.",
        "",
        textwrap.fill(METHOD, 100),
        "",
        "| outcome | count | architectures |",
        "| --- | --- | --- |",
        *rows,
    ]
    PAGE.write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="modules of mlx_lm.models to try, writing nothing")
    chosen = parser.parse_args().names
    package = importlib.util.find_spec("mlx_lm")
    if package is None or package.origin is None:
        parser.error("mlx-lm is not installed; ./dev mlx-lm-table installs it")
    models = pkgutil.iter_modules([str(Path(package.origin).parent / "models")])
    names = chosen or sorted((model.name for model in models), key=str.lower)

    spawn = multiprocessing.get_context("spawn")
    outcomes = defaultdict(list)
    with (
        ProcessPoolExecutor(1, spawn, _start_worker, ("mlx_like",)) as ours,
        ProcessPoolExecutor(1, spawn, _start_worker, ("mlx",)) as theirs,
    ):
        device = ours.submit(_device)
        for name, a, b in zip(names, ours.map(_run, names), theirs.map(_run, names), strict=True):
            if a:
                # On the CPU, MLX has no mixtures of experts in bfloat16.
                if isinstance(b["bfloat16"], str):
                    b["bfloat16"] = b["float32"]
                outcome = _describe(
                    {title: _verdict(title, a[title], b[title]) for title in CHECKS}
                )
                outcomes[outcome].append(name)
                print(f"{name}: {outcome}", flush=True)
    if not chosen:
        _write_page(outcomes, device.result())


if __name__ == "__main__":
    main()
