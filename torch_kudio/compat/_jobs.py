"""Metrics by name on some pairs, under kudio's limits and with its ways of reporting trouble."""

import contextlib
import importlib.util
import logging
import math
from collections.abc import Sequence

from .. import callbacks, errors, scoring
from ..errors import InputError, KudioError, warn
from ..scoring.preparation import stacked
from ._errors import DependencyError
from ._signals import Pair

PESQ_RATES = (8_000, 16_000)

log = logging.getLogger(__package__)

# What each of these metrics needs, for the warning about a skipped pair. The others give NaN without a warning.
_NEEDS = {
    "pesq": "a reference of at least 0.25 s with speech in it",
    "stoi": "about 0.4 s of the reference that is not silence",
    "estoi": "about 0.4 s of the reference that is not silence",
    "sdr": "a reference that is not silent",
}


def pesq_installed() -> bool:
    """Whether the one optional package is there."""
    return importlib.util.find_spec("pesq") is not None


def check_pesq_options(sr: int, mode: str, scale: str) -> None:
    """Refuse what the package refuses, and also the rates that it would convert."""
    if sr not in PESQ_RATES:
        raise InputError(f"PESQ takes 8000 or 16000 Hz, not {sr}. Resample, or call torch_kudio.pesq, which does.")
    callbacks.pesq_label(sr, mode, scale)  # This raises for a wrong mode or scale.


class PairScores:
    """The scores of some pairs. The native metrics are computed at once, and PESQ goes on in the pool."""

    def __init__(self, pairs: Sequence[Pair], sr: int, names: Sequence[str], pesq_mode: str, pesq_scale: str) -> None:
        self._names = names
        self._count = len(pairs)
        if "pesq" in names:
            check_pesq_options(sr, pesq_mode, pesq_scale)
        else:  # Without PESQ, kudio ignores these two options even if they are wrong.
            pesq_mode, pesq_scale = "auto", "lqo"
        e, e_lengths = stacked([pair.estimate for pair in pairs], "signal")
        r, r_lengths = stacked([pair.reference for pair in pairs], "signal")
        try:
            measures = scoring.select(names, sr, pesq_mode, pesq_scale) if names else ()
            self._jobs = scoring.start(e, r, sr, measures, lengths=(e_lengths, r_lengths))
        except errors.DependencyError as error:
            raise DependencyError("pesq", extra="pesq") from error

    def results(self, subjects: Sequence[str] = ("this pair",), logged: Sequence[str] = ()) -> list[dict[str, float]]:
        """Wait for the scores, and give a dict of them for each pair.

        A skipped score gets a warning, or a log line if its metric is in `logged`. `subjects` names the pairs there.
        """
        columns, _ = scoring.collect(self._jobs)
        for name, column in columns.items():
            if name not in _NEEDS:
                continue
            report = log.warning if name in logged else warn
            for index in column.scores.skipped.nonzero().flatten().tolist():
                report(f"{name.upper()} is undefined for {subjects[index]}: it needs {_NEEDS[name]}.")

        rows = []
        for index in range(self._count):
            rows.append({name: float(columns[name].scores.value[index]) for name in self._names})
        return rows


class TolerantPairScores:
    """Like `PairScores`, but a metric that refuses the pairs is logged and scores NaN, and the others go on."""

    def __init__(
        self,
        pairs: Sequence[Pair],
        sr: int,
        names: Sequence[str],
        pesq_mode: str,
        pesq_scale: str,
        subjects: Sequence[str] = ("this pair",),
    ) -> None:
        self._names = names
        self._subjects = subjects
        self._jobs = []
        with contextlib.suppress(KudioError):  # Together, the native metrics leave the cores to the pool.
            self._jobs.append(PairScores(pairs, sr, names, pesq_mode, pesq_scale))
        if self._jobs:
            return

        # One of the metrics has refused the pairs, so each is tried alone.
        for name in names:
            try:
                self._jobs.append(PairScores(pairs, sr, [name], pesq_mode, pesq_scale))
            except KudioError as error:
                for subject in subjects:
                    log.warning("No %s for %s: %s", name.upper(), subject, error)

    def results(self) -> list[dict[str, float]]:
        """Wait for the scores, and give a dict of them for each pair."""
        rows = [dict.fromkeys(self._names, math.nan) for _ in self._subjects]
        for job in self._jobs:
            for row, values in zip(rows, job.results(self._subjects, logged=("pesq", "sdr")), strict=True):
                row.update(values)
        return rows
