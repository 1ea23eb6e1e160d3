"""kudio's `AudioEvaluate`: PESQ, STOI and SDR over lists of files."""

import math
import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import InputError
from ._files import progress, score_files
from ._itu import raw_pesq
from ._jobs import check_pesq_options
from ._scores import check_metrics_install, eval_metrics

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ("PESQ", "STOI", "SDR")


class AudioEvaluate:
    """Score enhancement methods by PESQ, STOI and SDR, with the noisy files as their baseline.

    Call `eval` with each method's files, and then `get_df` for the table. All lists of files pair up by position.
    Channels are averaged before scoring. A file that cannot be read, or that differs from its reference in rate or by
    too much in length, gets a warning and NaN, and the rest is scored.

    Args:
        clean_list: The paths of the clean references.
        noisy_list: The path of the unprocessed file for each reference.
        pesq_mode: "nb", "wb", or "auto", which is wideband at 16 kHz unless the scale is "raw".
        pesq_scale: "lqo" for MOS-LQO, or "raw" for the narrowband score of P.862.

    Attributes:
        rows: A dict for each method and file, with `method`, `clean`, `noisy`, `file` and a key per column.
        score_dict: The table of `get_df` as lists, less the baseline. Delete a column here to skip its metric.
        base_pesq, base_stoi, base_sdr: The baseline's means, None until `eval` has run.
        enhanced_list: The files last given to `eval`, which the `*_score` methods read. It may be assigned.

    Example:
        >>> import torch_kudio as tk
        >>> files = tk.samples.paths()[:1]  # One file stands in for the clean, the noisy and the enhanced ones.
        >>> evaluator = tk.compat.AudioEvaluate(clean_list=files, noisy_list=files)
        >>> _ = evaluator.score_dict.pop("PESQ", None)  # Skip the slowest metric.
        >>> evaluator.eval("copy", enhanced_list=files)
        >>> evaluator.get_df()[["Enh_method", "STOI"]].to_dict("list")
        {'Enh_method': ['copy', 'Baseline'], 'STOI': [1.0, 1.0]}
    """

    eval_metrics = staticmethod(eval_metrics)

    def __init__(
        self, clean_list: Sequence, noisy_list: Sequence, *, pesq_mode: str = "auto", pesq_scale: str = "lqo"
    ) -> None:
        self.clean_list = clean_list
        self.noisy_list = noisy_list
        self._check_count(noisy_list, "noisy_list")
        check_pesq_options(16_000, pesq_mode, pesq_scale)  # The rate at which every mode exists.
        self.pesq_mode = pesq_mode
        self.pesq_scale = pesq_scale
        self.pesq_status, self.stoi_status, self.sdr_status = check_metrics_install()
        self.enhanced_list: Sequence | None = None
        columns = [column for column in _COLUMNS if column != "PESQ" or self.pesq_status]
        self.score_dict: dict[str, list] = {key: [] for key in ("Enh_method", *columns)}
        self.base_pesq: float | None = None
        self.base_stoi: float | None = None
        self.base_sdr: float | None = None
        self.rows: list[dict[str, Any]] = []
        self._systems: list[list[dict[str, Any]]] = []  # The baseline's rows, then each method's.

    def eval(self, enhance_method: str, enhanced_list: Sequence) -> None:
        """Score one method's files, and the first time the noisy files too.

        Each column's means are over the files that have a score in the baseline and in every method, so a method with
        an unscored file changes the means of those before it.

        Args:
            enhance_method: The method's name in the tables.
            enhanced_list: The path of the method's output for each reference.
        """
        self._check_count(enhanced_list, "enhanced_list")
        self.enhanced_list = enhanced_list
        columns = self._columns()
        if not self._systems:
            self._systems.append(self._score("Baseline", self.noisy_list, columns))
        rows = self._score(enhance_method, enhanced_list, columns)
        self._systems.append(rows)
        self.rows += rows
        methods = self.score_dict["Enh_method"]
        methods.append(enhance_method)
        for column in columns:
            scores_by_system = [[row[column] for row in system] for system in self._systems]
            baseline, *means = _comparable_means(scores_by_system)
            self.score_dict[column][:] = np.round(means[-len(methods) :], 4)
            setattr(self, f"base_{column.lower()}", baseline)

    def get_df(self) -> "pd.DataFrame":
        """A table with a row of means for each method, to four decimals, and then a `Baseline` row.

        Its columns are the keys of `score_dict`. Before `eval` it has no rows.
        """
        import pandas as pd

        if not self.score_dict["Enh_method"]:
            return pd.DataFrame(columns=list(self.score_dict))
        baseline = {column: np.round(getattr(self, f"base_{column.lower()}"), 4) for column in self._columns()}
        baseline["Enh_method"] = "Baseline"
        return pd.DataFrame({key: [*values, baseline[key]] for key, values in self.score_dict.items()})

    def per_file(self) -> "pd.DataFrame":
        """A table with the baseline's row for each file, followed by `rows`. Its columns are the keys of those."""
        import pandas as pd

        baseline_rows = self._systems[0] if self._systems else []
        return pd.DataFrame([*baseline_rows, *self.rows])

    def sdr_score(self) -> tuple[float, float]:
        """The mean SDR of the noisy files and of `enhanced_list`, scored afresh."""
        return self._score_again("SDR")

    def stoi_score(self) -> tuple[float, float]:
        """The mean STOI of the noisy files and of `enhanced_list`, scored afresh."""
        return self._score_again("STOI")

    def pesq_score(self) -> tuple[float, float]:
        """The mean PESQ of the noisy files and of `enhanced_list`, scored afresh."""
        return self._score_again("PESQ")

    def pesq_score_exe(self, pesq_exe: str = "pesq.exe", rate: int = 16000) -> tuple[float, float]:
        """Score the noisy files and `enhanced_list` with the ITU's own PESQ program.

        Args:
            pesq_exe: The program's path, or its name on PATH.
            rate: The files' sample rate in Hz: 8000 or 16000.

        Returns:
            The mean raw narrowband PESQ of the noisy files, and that of the enhanced ones. A file for which the program
            prints no score is left out of both.
        """
        enhanced_list = self._enhanced()
        program = shutil.which(pesq_exe)
        if program is None:
            raise FileNotFoundError(f"There is no program {pesq_exe!r}. Put the ITU's PESQ on PATH, or give its path.")
        baseline, enhanced = [], []
        for clean, noisy, file in progress(zip(self.clean_list, self.noisy_list, enhanced_list, strict=True), "PESQ"):
            baseline.append(raw_pesq(program, rate, clean, noisy))
            enhanced.append(raw_pesq(program, rate, clean, file))
        before, after = _paired_means([baseline, enhanced])
        return np.float64(before), np.float64(after)

    def _columns(self) -> list[str]:
        return [column for column in _COLUMNS if column in self.score_dict]

    def _check_count(self, files: Sequence, name: str) -> None:
        if len(files) != len(self.clean_list):
            raise InputError(
                f"{name} has {len(files)} files and clean_list has {len(self.clean_list)}. "
                "Give one file for each reference, in the same order."
            )

    def _enhanced(self) -> Sequence:
        if self.enhanced_list is None:
            raise InputError("There is nothing to score yet. Call eval(), or assign enhanced_list.")
        self._check_count(self.enhanced_list, "enhanced_list")
        return self.enhanced_list

    def _score(self, method: str, files: Sequence, columns: Sequence[str]) -> list[dict[str, Any]]:
        """A row with these columns for each of one method's files."""
        names = [column.lower() for column in columns]
        pairs = progress(zip(self.clean_list, files, strict=True), method)
        scores = score_files(pairs, names, self.pesq_mode, self.pesq_scale)
        rows = []
        for clean, noisy, file, values in zip(self.clean_list, self.noisy_list, files, scores, strict=True):
            row: dict[str, Any] = {"method": method, "clean": str(clean), "noisy": str(noisy), "file": str(file)}
            for column in columns:
                row[column] = values[column.lower()]
            rows.append(row)
        return rows

    def _score_again(self, column: str) -> tuple[float, float]:
        systems = {"Baseline": self.noisy_list, "enhanced": self._enhanced()}
        scores_by_system = []
        for method, files in systems.items():
            rows = self._score(method, files, [column])
            scores_by_system.append([row[column] for row in rows])
        before, after = _paired_means(scores_by_system)
        return before, after


def _paired_means(systems: Sequence[Sequence[float]]) -> list[float]:
    """Each system's mean over the files that all of them have a score for."""
    table = np.array(systems, dtype=np.float64)
    complete = table[:, np.isfinite(table).all(axis=0)]
    return complete.mean(axis=1).tolist() if complete.size else [math.nan] * len(systems)


def _comparable_means(systems: Sequence[Sequence[float]]) -> list[float]:
    """`_paired_means` of a baseline and its methods. A method with no score at all gets NaN and spares the others."""
    scored = [index for index in range(1, len(systems)) if np.isfinite(systems[index]).any()]
    means = np.full(len(systems), math.nan)
    if scored:
        compared = [0, *scored]  # The baseline is the first system.
        means[compared] = _paired_means([systems[index] for index in compared])
    return means.tolist()
