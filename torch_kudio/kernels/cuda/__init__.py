"""Triton kernels. All take rows of over 2³¹ samples, and none lets the order of its threads change a result."""

MODULES = (
    "assignment",
    "correlation",
    "envelopes",
    "levinson",
    "moments",
    "resampling",
    "segments",
    "spectra",
    "stft",
    "tiles",
)
