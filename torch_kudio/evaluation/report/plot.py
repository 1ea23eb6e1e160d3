"""A picture of the distributions: a panel for each metric, a line of files for each system."""

import math
from typing import Any

import numpy as np

from ...errors import require
from ..text import counted, printable
from .statistics import Estimate
from .summary import Block, Summary

_BASELINE_COLOUR = "#7f7f7f"
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's, for all eyes.
_LONGEST_NAME = 32


def draw(summary: Summary, blocks: dict[tuple[str, ...], Block]) -> Any:
    """A matplotlib figure of the files that the table's means cover. It needs no display."""
    figures, baseline = require("matplotlib.figure", "Plotting"), summary.baseline
    scored = [key for key, shown in summary.columns.items() if shown.output.summary != "sum"]
    columns, block = [(key, source) for key in scored for source in range(len(summary.sources))], summary.systems
    across = min(len(columns), 4 if len(columns) > 6 else 2 if len(columns) == 4 else 3)
    down = math.ceil(len(columns) / across)
    names = [printable(system) for system in block]
    names = [name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :] for name in names]
    size = (max(5.5, 3.2 * across + 0.09 * max(map(len, names))), down * (1.05 + 0.5 * len(block)) + 0.4)
    figure = figures.Figure(figsize=size, dpi=150, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for panel in panels[len(columns) :]:
        panel.remove()

    for panel, (key, source) in zip(panels, columns, strict=False):
        output, cells = summary.columns[key].output, list(blocks.values())[source]
        for place, system in enumerate(block):
            scores = summary.columns[key].scores[place, source]
            if len(values := scores[~np.isnan(scores)]):
                index = place - (baseline is not None)
                colour = _BASELINE_COLOUR if system == baseline else _COLOURS[index % len(_COLOURS)]
                scale = 100 if output.summary == "pooled" else 1
                _draw_system(
                    panel, place, scale * values, Estimate(*(scale * x for x in cells[system][key].mean)), colour
                )
        better = {True: ", higher is better", False: ", lower is better", None: ""}[output.maximize]
        panel.set_title(printable(f"{output.label} {summary.sources[source]}".strip()), fontsize=11, parse_math=False)
        panel.set_xlabel(
            counted(max(own[key].files for own in cells.values()), "file") + better, fontsize=8, color="#555555"
        )
        panel.set_yticks(range(len(names)), names, parse_math=False)
        panel.set_ylim(len(names) - 0.5, -0.5)
        panel.tick_params(axis="y", length=0)
        panel.grid(axis="x", color="#e5e5e5")
        panel.set_axisbelow(True)
        panel.spines[["top", "right", "left"]].set_visible(False)
    figure.supxlabel(
        "Dots: files. Box: quartiles. Black: the table's value and its 95% interval.", fontsize=9, color="#555555"
    )
    return figure


def _draw_system(panel: Any, place: int, values: np.ndarray, mean: Estimate, colour: str) -> None:
    spread = (np.arange(len(values)) * 0.618034 + 0.5) % 1 - 0.5  # Even, and the same in every run.
    few = len(values) < 100
    alpha = 0.7 if few else max(0.05, 5 / math.sqrt(len(values)))
    panel.scatter(values, place + 0.5 * spread, s=14 if few else 5, color=colour, alpha=alpha, linewidths=0)
    low, median, high = np.percentile(values, [25, 50, 75])
    panel.barh(place, high - low, 0.66, low, color=(colour, 0.12), edgecolor=colour, linewidth=1)
    panel.vlines(median, place - 0.33, place + 0.33, color=colour, linewidth=1)
    panel.plot(mean[1:], [place, place], color="black", linewidth=1.6)
    panel.plot(mean[0], place, "D", color="black", markersize=4.5, markeredgecolor="white", markeredgewidth=0.5)
    panel.use_sticky_edges = False
