"""From `--metrics`, and the options that configure a metric, to measures."""

import argparse
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from ..catalog import CATALOG
from ..catalog.names import split_names, split_options
from ..catalog.selection import MetricLike, as_measures, measure
from ..errors import InputError
from ..evaluation.metric_options import with_option
from ..measures import Measure
from . import output


def load_named(arguments: argparse.Namespace) -> tuple[Measure, ...] | None:
    """The metrics that --metrics names, or None without it. Built-in names are checked without importing torch."""
    if arguments.metrics is None:
        return None
    metrics: list[MetricLike] = []
    for word in split_names(arguments.metrics):
        name, options = split_options(word)
        metrics.append(measure(_imported(name) if ":" in name else name, **options))
    return as_measures(metrics, pesq_mode=arguments.pesq_mode, pesq_scale=arguments.pesq_scale)


def select(named: Sequence[Measure] | None, arguments: argparse.Namespace, has_reference: bool) -> Sequence[Measure]:
    """The measures to score, with the options that --asr and its like set. This imports torch."""
    from .. import scoring

    measures = scoring.select(
        named, None, arguments.pesq_mode, arguments.pesq_scale, stems=arguments.stems, has_reference=has_reference
    )
    options = {"recognizer": arguments.asr, "language": arguments.language, "normalizer": arguments.normalizer}
    for name, value in options.items():
        if value is not None:
            measures = with_option(measures, name, value)
    if arguments.dnsmos_weights is not None:  # NISQA has an option of the same name.
        measures = with_option(measures, "weights", arguments.dnsmos_weights, only=CATALOG["dnsmos"])
    if arguments.worst or arguments.worst_by:
        _check_ranking(measures, arguments.worst_by)
    return measures


def mention_missing_extras(scored: Sequence[Measure], arguments: argparse.Namespace, has_reference: bool) -> None:
    """Say which of the default metrics were left out because their extra is not installed."""
    scored_names = [entry.name for entry in scored]
    for entry in as_measures(None, stems=arguments.stems, has_reference=has_reference):
        if entry.name not in scored_names and entry.extra and not find_spec(entry.extra):
            output.print_note(f"{entry.outputs[0].label} is left out. For it, install the extra {entry.extra!r}.")


def _imported(word: str) -> MetricLike:
    """What `module:name` stands for. The module may be in the working directory."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        metric: MetricLike = pkgutil.resolve_name(word)
    except Exception as error:
        raise InputError(f"Cannot load the metric {word}: {type(error).__name__}: {error}") from error
    if getattr(metric, "__name__", "") == "<lambda>":
        return measure(metric, name=word.partition(":")[2])
    return metric


def _check_ranking(measures: Sequence[Measure], by: str | None) -> None:
    """Refuse a metric that cannot rank the files now, and not after they have been scored."""
    from ..evaluation.report.worst import ranking_column

    with_direction = [column.name for entry in measures for column in entry.outputs if column.can_rank]
    for entry in measures:
        # `by` may name a key of a user's function, and only its results will tell which keys it has.
        if by and not entry.built_in and entry.name in with_direction and by.startswith(f"{entry.name}_"):
            return
    if ranking_column(with_direction, by) is None:
        raise InputError("--worst needs a metric that says whether higher is better: tk.measure(metric, maximize=...).")
