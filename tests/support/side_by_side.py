"""Runs one call on the drop-in layer and on kudio, and compares what each returned, warned and raised."""

import dataclasses
import warnings
from typing import Any, NamedTuple

import numpy as np
import pytest

from torch_kudio import compat, samples

kudio = pytest.importorskip("kudio")
pytest.importorskip("pystoi")
pytest.importorskip("mir_eval")


class Outcome(NamedTuple):
    value: Any
    warnings: list[str]
    error: Exception | None


def outcome(function, *args, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            value, error = function(*args, **options), None
        except Exception as raised:
            value, error = None, raised
    return Outcome(value, [str(w.message) for w in caught if issubclass(w.category, UserWarning)], error)


def both(name, *args, **options):
    """`(ours, theirs)`."""
    return tuple(outcome(getattr(package, name), *args, **options) for package in (compat, kudio))


def assert_same(ours, theirs, tolerance=1e-5):
    if theirs.error is None:
        assert ours.error is None
    else:  # The handler that caught kudio's error catches ours.
        kind = type(theirs.error)
        assert isinstance(ours.error, getattr(compat, kind.__name__, kind))
    assert len(ours.warnings) == len(theirs.warnings), (ours.warnings, theirs.warnings)
    assert_equal(ours.value, theirs.value, tolerance)


def assert_equal(ours, theirs, tolerance=1e-5):
    """The same types all the way down, keys in the same order, and numbers within the tolerance."""
    assert type(ours).__name__ == type(theirs).__name__
    if dataclasses.is_dataclass(theirs):
        assert_equal(dataclasses.asdict(ours), dataclasses.asdict(theirs), tolerance)
    elif isinstance(theirs, dict):
        assert_equal(list(ours.items()), list(theirs.items()), tolerance)
    elif isinstance(theirs, (list, tuple)):
        for mine, expected in zip(ours, theirs, strict=True):
            assert_equal(mine, expected, tolerance)
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    elif isinstance(theirs, float):
        assert ours == pytest.approx(theirs, abs=tolerance, rel=0, nan_ok=True)
    else:
        assert ours == theirs


def noise(size, level=1.0, seed=0):
    return (level * np.random.default_rng(seed).standard_normal(size)).astype(np.float32)


def speech_pair(index=0, level=0.2):
    """`(clean, noisy)`: 1.5 s of speech in float32, with noise at `level` times its own."""
    clean = samples.speech()[index][:24_000].numpy()
    return clean, clean + noise(len(clean), level * clean.std(), index)


def delayed(signal, delay):
    return np.concatenate([np.zeros(delay, signal.dtype), signal]) if delay >= 0 else signal[-delay:]
