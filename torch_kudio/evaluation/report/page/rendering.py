"""Gathers what `templates/page.html` shows."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...row_format import Cells
from ...text import counted, printable
from .. import tables
from ..layout import Table
from ..summary import ScoreArrays
from ..worst import DEFAULT_COUNT, Ranking, find_worst
from . import media
from .cards import Card, about_ranking, add_audio, make_cards, score_of
from .file_table import links_to_cards, table_of_files

_PAGE_BYTES = 19_500_000  # For the default number of worst files. A page with more of them grows in proportion.
_LEAST_AUDIO_BYTES = 4_000_000  # The cards get so much even if the table of files has filled the page.
_HISTOGRAM_BINS = 30
_LOWEST_BAR = 0.04  # Of the highest, so that a single file can be seen.


def render(
    arrays: ScoreArrays,
    summary_tables: Sequence[Table],
    lines: Sequence[Cells],
    column_types: Mapping[str, str],
    groups: Sequence[str],
    *,
    worst: int,
    worst_by: str | None,
    legend: str,
    notes: Sequence[str],
    about: Mapping[str, str],
) -> bytes:
    """The page. `lines` are the rows of `arrays` as they are saved, and `about` lists versions and models."""
    import jinja2

    ranking = find_worst(arrays, worst, worst_by)
    files = table_of_files(arrays, lines, column_types, groups)
    cards = make_cards(arrays, ranking) if ranking else []
    has_paths = any(row.estimate_path for row in arrays.rows)
    if has_paths:
        room = max(_PAGE_BYTES - len(json.dumps(files, separators=(",", ":"))), _LEAST_AUDIO_BYTES)
        add_audio(cards, room * max(worst / DEFAULT_COUNT, 1))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        finalize=_printable,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.globals.update(arrows=tables.ARROWS, counted=counted, score_of=score_of, range_db=media.RANGE_DB)
    page = environment.get_template("page.html").render(
        tables=summary_tables,
        systems=arrays.systems,
        baseline=arrays.baseline,
        compared_systems=list(arrays.baseline_of),
        file_count=len(arrays.ids),
        panels=_histograms(arrays),
        ranking=ranking,
        about_ranking=about_ranking(arrays, ranking) if ranking else [],
        cards=cards,
        has_paths=has_paths,
        has_further_files=ranking is not None and _has_further_files(ranking, cards),
        has_audio=any(card.excerpt.seconds for card in cards),
        files=files | {"links": links_to_cards(arrays.rows, cards)},
        legend=legend,
        notes=notes,
        about=about,
    )
    return page.encode("utf-8", "backslashreplace")


def _has_further_files(ranking: Ranking, cards: Sequence[Card]) -> bool:
    """Whether a longer list of the worst files would bring more cards."""
    ranked = {row.file_and_source for row in ranking.scored_rows}
    return len(ranked) > len(cards)


def _printable(value: Any) -> Any:
    """Spell out control characters in users' text. Markup, such as a data URL marked as safe, is not plain `str`."""
    return printable(value) if type(value) is str else value


def _histograms(arrays: ScoreArrays) -> list[dict[str, Any]]:
    """A panel for each distribution, with every system's histogram on one axis."""
    panels = []
    for distribution in arrays.distributions():
        scores = distribution.scores
        if np.isnan(scores).all():
            continue
        low, high = np.nanmin(scores), np.nanmax(scores)
        if np.isclose(low, high, atol=0):  # All files score the same, and the axis still needs a width.
            margin = 0.5 * (abs(low) or 1)
            low, high = low - margin, high + margin
        edges = np.linspace(low, high, _HISTOGRAM_BINS + 1)
        counts = np.stack([np.histogram(of_system, edges)[0] for of_system in scores])
        heights = np.where(counts, np.maximum(counts / counts.max(), _LOWEST_BAR), 0).round(2).tolist()
        ticks = [f"{edge:.3g}" for edge in edges[:: _HISTOGRAM_BINS // 2]]
        panels.append({"distribution": distribution, "heights": heights, "ticks": ticks})
    return panels
