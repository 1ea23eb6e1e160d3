"""The metrics that need a model. Its packages and weights load on first use."""
