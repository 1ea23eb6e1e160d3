"""A formula as one operator in a compiled graph, so that it keeps its kernels there.

The operator runs the formula eagerly. Outside the compiler it is never used: there it would hide the formula from
`torch.func` and from second derivatives.
"""

import functools
import json
import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..convention import Batch, result_dtype
from ..scores import Scores
from . import has_backend
from .internals import can_be_opaque, recording


def opaque(formula: Callable[..., Scores], name: str, batch: Batch, *options: Any, light: int | None = None) -> Scores:
    """Call `formula(batch, *options)`. Under torch.compile, the call enters the graph as one operator.

    On a device without kernels it does not, and the compiler sees the plain operations.

    Args:
        formula: By default it gives a value for each row, from that row alone. The operator then finds every row's
            gradient along with the values, and the backward pass only has to scale those.
        name: The formula as "module:function" within the package. The operator finds it by this name.
        batch: The signals.
        options: Numbers, strings, None, and tuples of those.
        light: For a formula that is cheap to run, the number of values that it gives. It is run again in the backward
            pass, which costs less than scaling stored gradients. On a GPU it is left to the compiler.
    """
    e, r = batch.estimate, batch.reference
    if not (can_be_opaque() and has_backend(e.device.type)):
        return formula(batch, *options)
    if light is not None and not e.is_cpu:
        return formula(batch, *options)

    # Each list starts with a placeholder, because torch would take an empty list for one of tensors.
    whole, real = [0], [0.0]
    call = _template((name, options), whole, real)
    count = e.shape[0] if light is None else light
    stores_gradients = torch.is_grad_enabled() and light is None
    e_grad = e.requires_grad and stores_gradients
    r_grad = r.requires_grad and stores_gradients
    outputs = torch.ops.torch_kudio.formula(e, r, batch.lengths, None, call, whole, real, count, e_grad, r_grad)
    return Scores(outputs[0], outputs[1])


def _template(option: Any, whole: list[int], real: list[float]) -> str:
    """An option as JSON, with a zero in place of each number.

    The compiler may have made symbols of the numbers, which a string cannot hold. So the integers are appended to
    `whole` and the floats to `real`, and the operator gets those lists.
    """
    if isinstance(option, tuple):
        return "[" + ",".join([_template(entry, whole, real) for entry in option]) + "]"
    if option is None:
        return "null"
    if isinstance(option, str):
        return '"' + option + '"'
    if isinstance(option, bool):
        return "true" if option else "false"
    if isinstance(option, int):
        whole.append(option)
        return "0"
    real.append(option)
    return "0.0"


@functools.lru_cache(maxsize=256)
def _parsed(call: str, whole: tuple[int, ...], real: tuple[float, ...]) -> tuple[Callable[..., Scores], list]:
    """Undo `_template`. Gives the formula and its options, in which tuples have become lists."""
    integers, floats = iter(whole), iter(real)
    name, options = json.loads(call, parse_int=lambda _: next(integers), parse_float=lambda _: next(floats))
    return pkgutil.resolve_name(f"torch_kudio.{name}"), options


def _run(
    e: Tensor,
    r: Tensor,
    lengths: Tensor | None,
    grad: Tensor | None,
    call: str,
    whole: list[int],
    real: list[float],
    count: int,
    e_grad: bool,
    r_grad: bool,
) -> tuple[Tensor, ...]:
    """The operator. Gives `count` values, which of them are skipped, and the gradients by the two signals.

    `e_grad` and `r_grad` say which gradients are wanted, and the others are empty. They are those of the values
    weighted by `grad`, or of their sum if that is None.
    """
    formula, options = _parsed(call, tuple(whole[1:]), tuple(real[1:]))  # The placeholders are dropped.
    dtype = result_dtype(e, r)
    with recording():
        e = e.detach().to(dtype).requires_grad_(e_grad)
        r = r.detach().to(dtype).requires_grad_(r_grad)
        value, skipped = formula(Batch(e, r, lengths, (len(r),)), *options)
        weights = torch.ones_like(value) if grad is None else grad.to(value.dtype).view_as(value)
        wanted = [signal for signal in (e, r) if signal.requires_grad]
        gradients = torch.autograd.grad(value, wanted, weights, materialize_grads=True) if wanted else ()
    e_gradient = gradients[0].contiguous() if e_grad else e.new_empty(0)
    r_gradient = gradients[-1].contiguous() if r_grad else r.new_empty(0)
    skipped = skipped.reshape(count).clone() if value.ndim else skipped.new_zeros(1)  # A reduced loss is never skipped.
    return value.detach().reshape(count).to(dtype, copy=True), skipped, e_gradient, r_gradient


def _empty_outputs(e: Tensor, r: Tensor, *others: Any) -> tuple[Tensor, ...]:
    """Tensors of the shapes and dtypes that `_run` gives, for the compiler to trace with."""
    count, e_grad, r_grad = others[-3:]
    dtype = result_dtype(e, r)
    value = e.new_empty(count, dtype=dtype)
    skipped = e.new_empty(count, dtype=torch.bool)
    e_gradient = e.new_empty(e.shape if e_grad else 0, dtype=dtype)
    r_gradient = r.new_empty(r.shape if r_grad else 0, dtype=dtype)
    return value, skipped, e_gradient, r_gradient


def _save_for_backward(ctx: Any, inputs: tuple, output: tuple[Tensor, ...]) -> None:
    """Keep the gradients if the operator has found them, and otherwise all that is needed to run it again."""
    e, r, lengths, _, call, whole, real, count, e_grad, r_grad = inputs
    _, skipped, e_gradient, r_gradient = output
    ctx.call = (call, whole, real, count)
    ctx.has_gradients = e_grad or r_grad
    if ctx.has_gradients:
        ctx.save_for_backward(skipped, e_gradient, r_gradient)
    else:
        ctx.save_for_backward(e, r, lengths)
    ctx.mark_non_differentiable(skipped, e_gradient, r_gradient)


def _backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    e_grad, r_grad = ctx.needs_input_grad[:2]
    if ctx.has_gradients:
        skipped, e_gradient, r_gradient = ctx.saved_tensors
        row_weights = grad.masked_fill(skipped, 0).unsqueeze(-1)
        e_gradient = e_gradient * row_weights if e_grad else None
        r_gradient = r_gradient * row_weights if r_grad else None
    else:
        e, r, lengths = ctx.saved_tensors
        outputs = torch.ops.torch_kudio.formula(e, r, lengths, grad.contiguous(), *ctx.call, e_grad, r_grad)
        e_gradient = outputs[2] if e_grad else None
        r_gradient = outputs[3] if r_grad else None
    # The operator's other eight inputs have no gradient.
    return e_gradient, r_gradient, None, None, None, None, None, None, None, None


_NAME = "torch_kudio::formula"
torch.library.define(
    _NAME,
    "(Tensor e, Tensor r, Tensor? lengths, Tensor? grad, str call, SymInt[] whole, float[] real, SymInt count, "
    "bool e_grad, bool r_grad) -> (Tensor, Tensor, Tensor, Tensor)",
)
torch.library.impl(_NAME, "CompositeExplicitAutograd", _run)
torch.library.register_fake(_NAME, _empty_outputs)
torch.library.register_autograd(_NAME, _backward, setup_context=_save_for_backward)
