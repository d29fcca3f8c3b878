"""Draws the headline results. It needs matplotlib."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.harness import Outcome, duration

# The headlines to show, and what to call them.
SHOWN = {
    "mlx-lm": "decoding Llama 1B through mlx-lm",
    "decode": "decoding Llama 1B",
    "batch 32": "decoding at batch 32",
    "prefill": "prefill of 2,048 tokens",
    "GPT-2 step": "a GPT-2 124M training step",
}
BAR = 0.38


def draw(outcomes: dict[str, Outcome], device: str, path: Path) -> None:
    shown = [name for name in SHOWN if name in outcomes]
    figure = Figure(figsize=(8, 1.2 + 0.6 * len(shown)), layout="constrained")
    axes = figure.subplots()
    for side, (label, colour) in enumerate((("mlx_like", "#2b6cb0"), ("torch.compile", "#b8bec6"))):
        seconds = [outcomes[name][side] for name in shown]
        shares = [value / outcomes[name].theirs for name, value in zip(shown, seconds, strict=True)]
        places = [row + (side - 0.5) * BAR for row in range(len(shown))]
        bars = axes.barh(places, shares, BAR, color=colour, label=label)
        axes.bar_label(bars, [duration(value) for value in seconds], padding=3, size=9)
    axes.set_yticks(range(len(shown)), [SHOWN[name] for name in shown])
    axes.set(xlabel="time, as a share of torch.compile's (shorter is faster)", title=device)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
