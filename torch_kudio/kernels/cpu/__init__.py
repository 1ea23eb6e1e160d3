"""numba kernels."""

MODULES = (
    "cepstra", "convolution", "correlation", "envelopes", "gammatone", "levinson", "modulation", "moments", "nsim",
    "peaks", "precision", "resampling", "segments", "spectra", "tiles",
)  # fmt: skip
