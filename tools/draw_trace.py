"""Draws a file that `mx.trace` wrote as a picture. It needs matplotlib."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Patch

Event = dict[str, Any]

# For each category of span: its name in the legend, and its colour.
STYLES = {
    "work": ("kernels", "#8ab8e6"),
    "copy": ("copy", "#f2b866"),
    "host": ("host call", "#93d1a0"),
    "compilation": ("compilation", "#e69a9a"),
    "launch": ("launch", "#c3b1e1"),
    "capture": ("capture", "#d9c7a0"),
    "held": ("held", "#ececec"),
}
INCHES, CHARACTERS_ACROSS, BAR = 12, 175, 0.56


def short(name: str) -> str:
    """Drops a name's article, and gives bytes in KiB."""
    name = re.sub(r"^(an?|the host call|the) ", "", name)
    return re.sub(r" of (\d{4,}) bytes$", lambda size: f" {int(size[1]) >> 10} KiB", name)


def draw(events: list[Event], *, with_host_rows: bool) -> Figure:
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    shown = [row for row in names if with_host_rows or not names[row].endswith(" on the host")]
    spans = [e for e in events if e["ph"] == "X" and e["tid"] in shown]
    if not spans:
        raise SystemExit("The trace is empty.")
    # Rows come in the order in which they start to work, so that a pipeline runs downwards.
    spans.sort(key=lambda span: (span["cat"] == "held", span["ts"]))
    rows = list(dict.fromkeys(span["tid"] for span in spans))
    start = min(span["ts"] for span in spans)
    length = max(span["ts"] + span["dur"] for span in spans) - start

    figure = Figure(figsize=(INCHES, 1.2 + 0.55 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for span in spans:
        left, width, y = (span["ts"] - start) / 1e3, span["dur"] / 1e3, rows.index(span["tid"])
        colour = STYLES[span["cat"]][1]
        edge = "white" if span["dur"] > length / 200 else colour
        axes.barh(y, width, BAR, left, color=colour, edgecolor=edge, linewidth=0.6)
        label = short(span["name"])
        if span["cat"] != "held" and len(label) < CHARACTERS_ACROSS * span["dur"] / length:
            axes.text(
                left + width / 2, y, label, ha="center", va="center", size=8, parse_math=False
            )

    tails = {e["id"]: e for e in events if e["ph"] == "s"}
    for head in (e for e in events if e["ph"] == "f"):
        tail = tails[head["id"]]
        source, target = rows.index(tail["tid"]), rows.index(head["tid"])
        rim = BAR / 2 if target > source else -BAR / 2
        axes.annotate(
            "",
            ((head["ts"] - start) / 1e3, target - rim),
            ((tail["ts"] - start) / 1e3, source + rim),
            arrowprops={"arrowstyle": "->", "color": "#444", "lw": 0.8, "shrinkA": 0, "shrinkB": 0},
        )

    axes.set_yticks(range(len(rows)), [names[row] for row in rows], size=9)
    axes.set(xlabel="milliseconds", xlim=(0, length / 1e3 * 1.01), ylim=(len(rows) - 0.5, -0.5))
    axes.tick_params(left=False)
    axes.spines[["left", "top", "right"]].set_visible(False)
    used = {span["cat"] for span in spans}
    keys = [Patch(color=colour, label=name) for c, (name, colour) in STYLES.items() if c in used]
    figure.legend(handles=keys, loc="outside upper right", ncols=len(keys), frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("picture", type=Path, help="a .png or .svg file")
    parser.add_argument("--host-rows", action="store_true", help="also draw the GPUs' launches")
    arguments = parser.parse_args()
    events = json.loads(arguments.trace.read_bytes())["traceEvents"]
    draw(events, with_host_rows=arguments.host_rows).savefig(arguments.picture, dpi=130)


if __name__ == "__main__":
    main()
