from importlib.util import find_spec

import pytest

# Doctests import every module, and these need their extra.
collect_ignore = [] if find_spec("lightning") else ["torch_kudio/lightning"]

# The optional package that each of these docstrings' examples needs.
EXAMPLES_WITH_EXTRAS = {
    "torch_kudio.callbacks.perceptual.pesq": "pesq",
    "torch_kudio.compat._scores.pesq": "pesq",
    "torch_kudio.functional.composite.composite": "pesq",
    "torch_kudio.functional.composite.Composite": "pesq",
    "torch_kudio.metrics.accumulators.PESQ": "pesq",
    "torch_kudio.callbacks.scorers.stoi": "pystoi",
    "torch_kudio.callbacks.scorers.estoi": "pystoi",
    "torch_kudio.callbacks.scorers.sdr": "mir_eval",
    "torch_kudio.learned.dnsmos.dnsmos": "speechmos",
    "torch_kudio.losses.learned.DNSMOSLoss": "speechmos",
}


def pytest_runtest_setup(item: pytest.Item) -> None:
    package = EXAMPLES_WITH_EXTRAS.get(item.name)
    if package and not find_spec(package):
        pytest.skip(f"the example needs {package}")
