"""numba kernels."""

MODULES = (
    "cepstra", "correlation", "envelopes", "levinson", "moments", "peaks", "precision", "resampling", "segments",
    "spectra", "tiles",
)  # fmt: skip
