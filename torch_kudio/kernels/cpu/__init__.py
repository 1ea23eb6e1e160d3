"""numba kernels."""

MODULES = (
    "cepstra", "convolution", "correlation", "envelopes", "levinson", "moments", "peaks", "precision", "resampling",
    "segments", "spectra", "tiles",
)  # fmt: skip
