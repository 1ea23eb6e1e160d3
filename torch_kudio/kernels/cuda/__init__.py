"""Triton kernels. All index in 64 bits, and none lets the order of its threads change a result."""

MODULES = (
    "assignment",
    "correlation",
    "envelopes",
    "levinson",
    "moments",
    "resampling",
    "segments",
    "spectra",
    "tiles",
)
