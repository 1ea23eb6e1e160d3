"""The inner loop of a matrix product."""

from typing import Any

from .launch import helper
from .memory import at
from .simd import load16, store, zeros_like

TOGETHER = 6  # Rows that share each load of weights: enough to hide the latency, few enough for AVX2's registers.


@helper
def six_rows(x: Any, inputs: int, weights: Any, window: int, y: Any, outputs: int) -> None:
    """Rows of x, `inputs` apart, times `(window, 16)` weights, into rows of y, `outputs` apart."""
    x1, x2, x3, x4, x5 = at(x, inputs), at(x, 2 * inputs), at(x, 3 * inputs), at(x, 4 * inputs), at(x, 5 * inputs)
    y0 = y1 = y2 = y3 = y4 = y5 = zeros_like(load16(weights, 0))
    for k in range(window):
        w = load16(weights, 16 * k)
        y0, y1, y2 = y0 + w * x[k], y1 + w * x1[k], y2 + w * x2[k]
        y3, y4, y5 = y3 + w * x3[k], y4 + w * x4[k], y5 + w * x5[k]
    store(y, 0, y0)
    store(y, outputs, y1)
    store(y, 2 * outputs, y2)
    store(y, 3 * outputs, y3)
    store(y, 4 * outputs, y4)
    store(y, 5 * outputs, y5)
