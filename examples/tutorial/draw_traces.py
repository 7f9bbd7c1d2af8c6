"""Draws the tutorial's picture from the traces of the racy and the fixed loader.

python draw_traces.py racy.json fixed.json tutorial-trace.svg

It needs matplotlib. docs/tutorial.md has the commands that write the traces.
"""

import json
import sys
from collections import Counter
from pathlib import Path

from matplotlib import pyplot
from matplotlib.axes import Axes

BLUE, ORANGE, RED, INK = "#2f6aa3", "#b85c0a", "#c4122f", "#222222"
# The operators to draw, each of which runs once for each batch.
COLORS = {"aten::copy_": BLUE, "aten::relu": ORANGE, "aten::mean": "#6b6b6b"}
ROWS = {"cuda:0 default stream": 0, "cuda:0 stream 1": 1}


def draw(axes: Axes, trace: Path, title: str) -> None:
    events = json.loads(trace.read_text())["traceEvents"]
    lanes = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    batch: Counter[str] = Counter()
    for event in events:
        name, start, row = event["name"], event["ts"], ROWS.get(lanes[event["tid"]])
        if row is None:
            continue
        if name in COLORS:
            width = event["dur"]
            axes.barh(row, width, 0.62, start, color=COLORS[name], edgecolor="white")
            label = f"{name.removeprefix('aten::')}\n{batch[name]}"
            axes.text(
                start + width / 2, row, label, color="white", ha="center", va="center"
            )
            batch[name] += 1
        elif event.get("cat") == "hazard":
            side = 1 if row else -1
            axes.plot(start, row + 0.42 * side, "v" if row else "^", color=RED)
            kind = name.removeprefix("hazard: ")
            axes.text(start, row + 0.66 * side, kind, c=RED, ha="center", va="center")
        elif event["ph"] == "f":  # The end of a wait's arrow.
            arrow = {"arrowstyle": "->", "color": INK, "shrinkA": 0, "shrinkB": 0}
            axes.annotate("", (start, 0.31), (start, 0.69), arrowprops=arrow)
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.set_yticks(list(ROWS.values()), list(ROWS), fontsize=9)
    axes.set_ylim(-0.9, 1.9)
    axes.tick_params(left=False)
    axes.spines[["left", "top", "right"]].set_visible(False)


def main(racy: str, fixed: str, picture: str) -> None:
    pyplot.rc("font", size=8, **{"sans-serif": ["DejaVu Sans"]})
    pyplot.rc("svg", fonttype="none", hashsalt="accel")
    figure, (top, bottom) = pyplot.subplots(
        2, sharex=True, figsize=(9.5, 4.2), layout="constrained"
    )
    draw(top, Path(racy), "Racy: each relu starts before its batch has arrived")
    draw(bottom, Path(fixed), "Fixed: each relu waits for its own copy")
    bottom.set_xlabel("virtual time, µs", fontsize=9)
    # An opaque background keeps the picture readable on a dark page.
    figure.savefig(picture, facecolor="white", metadata={"Date": None})


if __name__ == "__main__":
    main(*sys.argv[1:])
