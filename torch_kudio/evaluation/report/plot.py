"""A picture of the distributions: a panel for each metric, a line of files for each system."""

import math
from typing import Any

import numpy as np

from ...errors import require
from ..text import counted, printable
from .statistics import Interval
from .summary import Block, Distribution, ScoreArrays

_BASELINE_COLOUR = "#7f7f7f"
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's, for all eyes.
_LONGEST_NAME = 32


def draw(arrays: ScoreArrays, blocks: dict[tuple[str, ...], Block]) -> Any:
    """A matplotlib figure of the files that the table's summaries cover. It needs no display."""
    matplotlib_figure = require("matplotlib.figure", "Plotting")
    distributions = arrays.distributions()
    across = _panels_across(len(distributions))
    down = math.ceil(len(distributions) / across)
    names = [_shortened(printable(system)) for system in arrays.systems]

    width = max(5.5, 3.2 * across + 0.09 * max(map(len, names)))
    height = down * (1.05 + 0.5 * len(names)) + 0.4
    figure = matplotlib_figure.Figure(figsize=(width, height), dpi=150, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)
    panels = figure.subplots(down, across, sharey=True, squeeze=False).ravel()
    for panel in panels[len(distributions) :]:
        panel.remove()

    for panel, distribution in zip(panels, distributions, strict=False):
        block = blocks[_block_key(distribution, arrays)]
        results = [block[system][distribution.metric] for system in arrays.systems]
        for place, system in enumerate(arrays.systems):
            scores = distribution.scores[place]
            interval = Interval(*(number * distribution.output.scale for number in results[place].summary))
            if not np.isnan(scores).all():
                _draw_system(panel, place, scores[~np.isnan(scores)], interval, _colour(system, place, arrays.baseline))
        _label_panel(panel, distribution, max(result.files for result in results), names)
    figure.supxlabel(
        "Dots: files. Box: quartiles. Black: the table's value and its 95% interval.", fontsize=9, color="#555555"
    )
    return figure


def _block_key(distribution: Distribution, arrays: ScoreArrays) -> tuple[str, ...]:
    test_set = (distribution.test_set,) if arrays.has_test_sets else ()
    return (*test_set, distribution.source) if arrays.per_source else test_set


def _panels_across(panels: int) -> int:
    if panels > 6:
        return 4
    return 2 if panels == 4 else min(panels, 3)


def _shortened(name: str) -> str:
    """Names of systems are paths, which differ at their ends."""
    return name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :]


def _colour(system: str, place: int, baseline: str | None) -> str:
    if system == baseline:
        return _BASELINE_COLOUR
    among_the_others = place if baseline is None else place - 1  # The baseline comes first.
    return _COLOURS[among_the_others % len(_COLOURS)]


def _label_panel(panel: Any, distribution: Distribution, files: int, system_names: list[str]) -> None:
    direction = {True: ", higher is better", False: ", lower is better", None: ""}[distribution.output.maximize]
    title = f"{distribution.output.label} {distribution.condition}".strip()
    panel.set_title(printable(title), fontsize=11, parse_math=False)
    panel.set_xlabel(counted(files, "file") + direction, fontsize=8, color="#555555")
    panel.set_yticks(range(len(system_names)), system_names, parse_math=False)
    panel.set_ylim(len(system_names) - 0.5, -0.5)
    panel.tick_params(axis="y", length=0)
    panel.grid(axis="x", color="#e5e5e5")
    panel.set_axisbelow(True)
    panel.spines[["top", "right", "left"]].set_visible(False)


def _draw_system(panel: Any, place: int, scores: np.ndarray, interval: Interval, colour: str) -> None:
    # Steps of the golden ratio spread the dots evenly, and the same in every run.
    jitter = (np.arange(len(scores)) * 0.618034 + 0.5) % 1 - 0.5
    few = len(scores) < 100
    alpha = 0.7 if few else max(0.05, 5 / math.sqrt(len(scores)))
    panel.scatter(scores, place + 0.5 * jitter, s=14 if few else 5, color=colour, alpha=alpha, linewidths=0)

    low, median, high = np.percentile(scores, [25, 50, 75])
    panel.barh(place, high - low, 0.66, low, color=(colour, 0.12), edgecolor=colour, linewidth=1)
    panel.vlines(median, place - 0.33, place + 0.33, color=colour, linewidth=1)

    panel.plot([interval.low, interval.high], [place, place], color="black", linewidth=1.6)
    panel.plot(interval.value, place, "D", color="black", markersize=4.5, markeredgecolor="white", markeredgewidth=0.5)
    panel.use_sticky_edges = False
