"""Scores of validation and test epochs in Lightning. This needs the extra `lightning`."""

from .callback import ScoreCallback

__all__ = ["ScoreCallback"]
