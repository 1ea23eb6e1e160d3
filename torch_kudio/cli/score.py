"""`torch-kudio score`. It checks its arguments, input and output paths before it imports torch."""

import argparse
import hashlib
import os
import pkgutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from .. import catalog
from ..errors import InputError
from ..evaluation.corpus.items import Corpus, group_columns
from ..evaluation.corpus.listing import MANIFEST_SUFFIXES
from ..evaluation.corpus.names import system_names
from ..evaluation.corpus.pairing import pair
from ..evaluation.report.atomic import check_writable
from ..evaluation.run.journal import Journal
from ..measures import Measure
from . import output


def score(arguments: argparse.Namespace) -> int:
    """Score, write and print, and give the exit status."""
    corpus = _corpus(arguments)
    for columns in arguments.by:
        group_columns([name for name in columns if name != "source" or not corpus.sources], corpus.groups)
    files = (path for item in corpus.items for paths in (item.reference, *item.estimates.values()) for path in paths)
    output.check(arguments, [arguments.reference, *filter(None, [arguments.text, *corpus.systems.values()]), *files])
    metrics, journal = _metrics(arguments), _journal(arguments, corpus)

    from .. import scoring
    from ..evaluation.run.evaluate import check_text, run
    from ..evaluation.run.ranks import launched_group
    from ..evaluation.settings import Settings

    kinds = {"pesq_mode": arguments.pesq_mode, "pesq_scale": arguments.pesq_scale}
    measures = scoring.resolve(metrics, **kinds, stems=arguments.stems, reference=corpus.has_reference)
    models = {"recognizer": arguments.asr, "language": arguments.language, "normalizer": arguments.normalizer}
    measures = tuple(catalog.configured(measures, **models, weights=arguments.dnsmos_weights))
    options = (arguments.align, arguments.max_delay, arguments.mono, arguments.permute, arguments.per_source)
    settings = Settings(measures, *options, arguments.stems)
    check_text(arguments.text is not None, settings)
    if arguments.worst or arguments.worst_by:
        _check_ranking(measures, arguments.worst_by)
    with launched_group() as distributed:
        report = run(
            corpus, settings, arguments.device, arguments.workers, journal,
            progress=True, distributed=distributed, one_off=True, museval_json=arguments.museval_json,
        )  # fmt: skip
    if distributed and int(os.environ["RANK"]):
        return 0  # Any other status would make torchrun stop rank 0 before it has written.
    report.settings.update(kinds)
    output.present(report, arguments)
    for absent in catalog.chosen(metrics, stems=arguments.stems, reference=corpus.has_reference) if not metrics else ():
        if absent.extra and absent.name not in [m.name for m in measures] and not find_spec(absent.extra):
            output.say(f"{absent.outputs[0].label} is left out. For it, install the extra {absent.extra!r}.")
    if journal:
        if arguments.resume:
            output.say(f"Resumed: {journal.reused} of {len(journal.keys)} rows were already scored.")
        journal.remove()
    return 1 if report.failed else 0


def _check_ranking(measures: Sequence[Measure], by: str | None) -> None:
    """Refuse before the work what cannot rank the files. Only the scores tell a function's own keys."""
    from ..evaluation.report.worst import chosen_key

    known = [o.name for m in measures for o in m.outputs if o.summarised and o.maximize is not None]
    if by and any(by.startswith(f"{m.name}_") and m.name in known and not m.built_in for m in measures):
        return
    if chosen_key(known, by) is None:
        raise InputError("--worst needs a metric that says whether higher is better: tk.measure(metric, maximize=...).")


def _corpus(arguments: argparse.Namespace) -> Corpus:
    reference, words, manifest = arguments.reference, arguments.systems, None
    if arguments.no_reference and reference.lower().endswith(MANIFEST_SUFFIXES):
        reference, manifest = None, reference
    elif arguments.no_reference:
        reference, words = None, [reference, *words]
    systems, baseline, label = _named(words, arguments.baseline)
    return pair(
        reference, systems, baseline=baseline, baseline_label=label, match=arguments.match, strip=arguments.strip,
        permute=arguments.permute, stems=arguments.stems, text=arguments.text, manifest_path=manifest,
    )  # fmt: skip


def _metrics(arguments: argparse.Namespace) -> list[catalog.Entry] | None:
    """Names, and what `module:name` stands for, which may be in the working directory."""
    if arguments.metrics is None:
        return None
    entries: list[catalog.Entry] = []
    for word in filter(None, map(str.strip, arguments.metrics.split(","))):
        if ":" in word and os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        try:
            found = pkgutil.resolve_name(word) if ":" in word else word
        except Exception as error:
            raise InputError(f"Cannot load the metric {word}: {type(error).__name__}: {error}") from error
        unnamed = getattr(found, "__name__", "") == "<lambda>"
        entries.append(catalog.measure(found, word.partition(":")[2]) if unnamed else found)
    return [*catalog.chosen(entries, pesq_mode=arguments.pesq_mode, pesq_scale=arguments.pesq_scale)]


def _named(words: list[str], baseline: str | None) -> tuple[dict[str, str], str | None, str | None]:
    """The systems by name; the baseline, as the name of one of them if there are any; and a name given to it."""
    entries = [_split(word) for word in words]
    label = chosen = None
    if baseline is not None:
        label, path = _split(baseline)
        if not words:  # A manifest's own columns are scored only if no system is given.
            return {}, path, label
        same = [index for index, (given, other) in enumerate(entries) if path == given or _same(path, other)]
        if not same and not os.path.exists(path):
            same = [index for index, name in enumerate(_names(entries)) if name == path]
        chosen = same[0] if same else len(entries)
        entries += [] if same else [(label, path)]
    names = _names(entries)
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two systems are named {repeated[0]!r}. Give each once, or name them as NAME=PATH.")
    systems = {name: path for name, (_, path) in zip(names, entries, strict=True)}
    return systems, None if chosen is None else names[chosen], label


def _split(word: str) -> tuple[str | None, str]:
    """`NAME=PATH`, or a path alone."""
    name, _, path = word.partition("=")
    return (name, path) if name and path and "/" not in name and not os.path.exists(word) else (None, word)


def _names(entries: list[tuple[str | None, str]]) -> list[str]:
    return [given or found for (given, _), found in zip(entries, system_names([p for _, p in entries]), strict=True)]


def _same(path: str, other: str) -> bool:
    return os.path.abspath(path) == os.path.abspath(other)


def _journal(arguments: argparse.Namespace, corpus: Corpus) -> Journal | None:
    """Beside the first output file or, if there is none, in the user's cache."""
    if outputs := output.files_of(arguments):
        return Journal(f"{outputs[0]}.partial", reuse=arguments.resume)
    inputs = sorted(os.path.abspath(path) for path in (corpus.reference, *corpus.systems.values()) if path)
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "torch_kudio")
    path = folder / f"{hashlib.sha256(ascii(inputs).encode()).hexdigest()[:16]}.partial"
    with suppress(OSError, InputError):
        folder.mkdir(parents=True, exist_ok=True)
        check_writable(path)
        return Journal(path, reuse=arguments.resume)
    if arguments.resume:
        raise InputError(f"--resume keeps rows in {folder}, which cannot be written. Add --csv or --json.")
    return None
