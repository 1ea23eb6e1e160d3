"""Whole jobs: a validation epoch, and a corpus on disk."""

import contextlib
import io
import logging
from importlib import import_module as load
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.io import wavfile

import torch_kudio as tk

from .harness import Race
from .races import RATE

SYSTEMS = ("noisy", "enhanced")


def validation_epoch() -> Race:
    """Lightning's validation loop around a model that costs nothing, so that only the scoring is timed."""
    import lightning
    from torchmetrics import MetricCollection, audio

    logging.disable(logging.INFO)
    names = ("pesq", "stoi", "si_sdr")
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*tk.samples.noisy_pair(64, 4)), batch_size=8)

    class Ours(lightning.LightningModule):
        def validation_step(self, batch: list, _: int) -> dict:
            return {"estimate": batch[0], "reference": batch[1]}

    class Theirs(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            metrics = (
                audio.PerceptualEvaluationSpeechQuality(RATE, "wb"),
                audio.ShortTimeObjectiveIntelligibility(RATE),
                audio.ScaleInvariantSignalDistortionRatio(zero_mean=True),
            )
            self.metrics = MetricCollection(dict(zip(names, metrics, strict=True)), prefix="val/")

        def validation_step(self, batch: list, _: int) -> None:
            self.metrics.update(*batch)
            self.log_dict(self.metrics)

    def epoch(module: Any, *callbacks: Any) -> list[float]:
        return _validated(module, loader, names, *callbacks)

    return Race(
        "Validation epoch with PESQ, STOI and SI-SDR, 64 x 4 s",
        lambda: epoch(Ours(), tk.lightning.ScoreCallback(RATE, names)),
        {"torchmetrics": lambda: epoch(Theirs())},
        {"torchmetrics": None},
        audio_seconds=256,
    )


def later_epoch() -> Race:
    """With a `mixture`, whose PESQ a callback remembers from its first epoch on."""
    import lightning

    logging.disable(logging.INFO)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*tk.samples.noisy_pair(32, 4)), batch_size=8)
    names, callback = ("pesq", "pesq_i"), tk.lightning.ScoreCallback(RATE, "pesq,stoi,si_sdr")

    class Model(lightning.LightningModule):
        def validation_step(self, batch: list, _: int) -> dict:
            return {"estimate": (batch[0] + batch[1]) / 2, "reference": batch[1], "mixture": batch[0]}

    first = "torch_kudio, first epoch"
    return Race(
        "A later validation epoch with a mixture, 32 x 4 s",
        lambda: _validated(Model(), loader, names, callback),
        {first: lambda: _validated(Model(), loader, names, tk.lightning.ScoreCallback(RATE, callback.metrics))},
        {first: None},
        audio_seconds=128,
    )


def _validated(module: Any, loader: Any, names: tuple[str, ...], *callbacks: Any) -> list[float]:
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = load("lightning").Trainer(accelerator="cpu", callbacks=list(callbacks), **quiet)
    logged = trainer.validate(module, loader, verbose=False)[0]
    return [logged[f"val/{name}"] for name in names]


def compat(folder: Path) -> Race:
    """The drop-in class beside `evaluate`."""
    paths, names, peer = write_corpus(folder, 64), ["pesq", "stoi", "sdr"], "torch_kudio.evaluate"

    def ours() -> np.ndarray:
        evaluation = tk.compat.AudioEvaluate(paths["clean"], paths["noisy"])
        evaluation.eval("enhanced", paths["enhanced"])
        return evaluation.per_file()[["PESQ", "STOI", "SDR"]].to_numpy()

    def theirs() -> np.ndarray:
        report = tk.evaluate(paths["clean"], {name: paths[name] for name in SYSTEMS}, metrics=names, device="cpu")
        return report.per_file[names].to_numpy()

    return Race("`compat.AudioEvaluate`, 128 pairs of files", ours, {peer: theirs}, {peer: None}, slow=True)


def write_corpus(folder: Path, files: int, systems: tuple[str, ...] = SYSTEMS) -> dict[str, list[Path]]:
    """16-bit WAV files of 2 to 4 s in `clean/` and a folder per system."""
    paths: dict[str, list[Path]] = {name: [] for name in ("clean", *systems)}
    for name in paths:
        (folder / name).mkdir(parents=True, exist_ok=True)
    for first in range(0, files, 100):
        noisy, clean = (x.numpy() for x in tk.samples.noisy_pair(min(100, files - first), 4, seed=first))
        versions = {"clean": clean, "noisy": noisy, "enhanced": (noisy + 2 * clean) / 3}
        for name in paths:
            for index, clip in enumerate(versions[name], first):
                paths[name].append(folder / name / f"{index:05}.wav")
                wavfile.write(paths[name][-1], RATE, (clip[: 2 * RATE + index * 7919 % 32000] * 16384).astype(np.int16))
    return paths


def corpus_with_pesq(folder: Path) -> Race:
    """206 utterances, noisy and enhanced."""
    paths = write_corpus(folder, 206)

    def theirs() -> np.ndarray:
        with contextlib.redirect_stderr(io.StringIO()):  # Its progress bar.
            evaluation = load("kudio").AudioEvaluate(paths["clean"], paths["noisy"])
            evaluation.eval("enhanced", paths["enhanced"])
        return evaluation.per_file()[["PESQ", "STOI", "SDR"]].to_numpy()

    return _corpus_race("PESQ, STOI and SDR", folder, ["pesq", "stoi", "sdr"], "kudio.AudioEvaluate", theirs)


def corpus_without_pesq(folder: Path) -> Race:
    paths, names = write_corpus(folder, 206), ["snr", "si_sdr", "segsnr", "sdi", "stoi", "estoi", "sdr"]

    def theirs() -> np.ndarray:
        kudio, rows = load("kudio"), []
        for system in SYSTEMS:
            for clean, estimate in zip(paths["clean"], paths[system], strict=True):
                scores = kudio.score(kudio.file_load(clean)[0], kudio.file_load(estimate)[0], RATE, names)
                rows.append([scores[name] for name in names])
        return np.array(rows)

    return _corpus_race("all default metrics but PESQ", folder, names, "kudio.score", theirs)


def _corpus_race(what: str, folder: Path, names: list[str], peer: str, theirs: Any) -> Race:
    def ours() -> np.ndarray:
        systems = {name: folder / name for name in SYSTEMS}
        return tk.evaluate(folder / "clean", systems, metrics=names, device="cpu").per_file[names].to_numpy()

    work = f"412 pairs of files of 2 to 4 s, {what}"
    return Race(work, ours, {peer: theirs}, {peer: None}, audio_seconds=412 * 3, slow=True)
