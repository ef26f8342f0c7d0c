"""Draws the JSON of race.py: how many times as fast as the fastest peer each case is.

python benchmarks/layers/chart.py docs/figures/layers.json docs/figures/layers.svg
"""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


def draw(run: dict) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, mode, colour in zip(panels, ("training", "inference"), ("C0", "C1"), strict=True):
        rows = [row for row in run["rows"] if row["mode"] == mode]
        bars = axes.barh([row["case"] for row in rows], [r["speedup"] for r in rows], color=colour)
        labels = [f"{row['speedup']:.1f}× {row['best_peer'].split(' p')[0]}" for row in rows]
        axes.bar_label(bars, labels, padding=3, fontsize=8)
        axes.axvline(1, color="black", linewidth=0.7)
        axes.set_title(mode)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    panels[0].set_xlim(0, 1.55 * max(row["speedup"] for row in run["rows"]))
    figure.supxlabel(
        f"times as fast as the fastest peer: float32, {run['threads']} CPU threads,"
        f" {run['instruction_set']}, torch {run['torch']}",
        fontsize=10,
    )
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("chart", type=Path)
    args = parser.parse_args()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        draw(json.loads(args.json.read_text())).savefig(args.chart)


if __name__ == "__main__":
    main()
