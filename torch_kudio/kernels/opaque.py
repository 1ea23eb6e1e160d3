"""A formula as one operator in a compiled graph, so that it keeps its kernels there.

The operator runs the formula eagerly. Outside the compiler it is never used: there it would hide the formula from
`torch.func` and from second derivatives.
"""

import functools
import json
import os
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..convention import Batch, result_dtype
from ..scores import Scores
from .internals import at_trace_time, can_be_opaque, recording


def opaque(formula: Callable[..., Scores], name: str, batch: Batch, *options: Any, light: int | None = None) -> Scores:
    """`formula(batch, *options)`, whose options are numbers, texts, None and tuples. `name` is its "module:function".

    By default it gives a value for each row, from that row alone. One backward pass then finds every row's gradient,
    and the graph only has to scale it. A `light` formula gives so many values, and is run again for its gradient,
    which costs less than scaling one. On a GPU it is left to the compiler.
    """
    e, r = batch.estimate, batch.reference
    if not (torch.compiler.is_compiling() and can_be_opaque() and _wanted() and (light is None or e.is_cpu)):
        return formula(batch, *options)
    whole, real = [0], [0.0]  # torch would take an empty list for one of tensors.
    call = _template((name, options), whole, real)
    needs = [x.requires_grad and torch.is_grad_enabled() and light is None for x in (e, r)]
    count = e.shape[0] if light is None else light
    value, skipped, _, _ = torch.ops.torch_kudio.formula(e, r, batch.lengths, None, call, whole, real, count, *needs)
    return Scores(value, skipped)


@at_trace_time
def _wanted() -> bool:
    return os.environ.get("TORCH_KUDIO_KERNELS") != "0"


def _template(option: Any, whole: list[int], real: list[float]) -> str:
    """As JSON, but for the numbers: the compiler may have made them symbols, so they go to the operator in lists."""
    if isinstance(option, tuple):
        return "[" + ",".join([_template(entry, whole, real) for entry in option]) + "]"
    if option is None or isinstance(option, (bool, str)):
        return (
            "null"
            if option is None
            else '"' + option + '"'
            if isinstance(option, str)
            else "true"
            if option
            else "false"
        )
    if isinstance(option, int):
        whole.append(option)
        return "0"
    real.append(option)
    return "0.0"


@functools.lru_cache(maxsize=256)
def _parsed(call: str, whole: tuple[int, ...], real: tuple[float, ...]) -> tuple[Callable[..., Scores], list]:
    def taking(numbers: Iterator[Any]) -> Callable[[str], Any]:
        return lambda _: next(numbers)

    name, options = json.loads(call, parse_int=taking(iter(whole)), parse_float=taking(iter(real)))
    return pkgutil.resolve_name(f"torch_kudio.{name}"), options


def _run(
    e: Tensor, r: Tensor, lengths: Tensor | None, grad: Tensor | None, call: str, *rest: Any
) -> tuple[Tensor, ...]:
    whole, real, count, *needs = rest
    (formula, options), dtype = _parsed(call, tuple(whole[1:]), tuple(real[1:])), result_dtype(e, r)
    with recording():
        pair = [x.detach().to(dtype).requires_grad_(need) for x, need in zip((e, r), needs, strict=True)]
        value, skipped = formula(Batch(pair[0], pair[1], lengths, (len(r),)), *options)
        wanted, seed = (
            [x for x in pair if x.requires_grad],
            torch.ones_like(value) if grad is None else grad.to(value.dtype).view_as(value),
        )
        grads = iter(torch.autograd.grad(value, wanted, seed, materialize_grads=True) if wanted else ())
    skipped = skipped.reshape(count).clone() if value.ndim else skipped.new_zeros(1)  # A reduced loss is never skipped.
    units = [next(grads).contiguous() if x.requires_grad else x.new_empty(0) for x in pair]
    return value.detach().reshape(count).to(dtype, copy=True), skipped, *units


def _shapes(e: Tensor, r: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    (count, *needs), dtype = rest[-3:], result_dtype(e, r)
    units = (x.new_empty(x.shape if need else 0, dtype=dtype) for x, need in zip((e, r), needs, strict=True))
    return e.new_empty(count, dtype=dtype), e.new_empty(count, dtype=torch.bool), *units


def _keep(ctx: Any, inputs: tuple, output: tuple[Tensor, ...]) -> None:
    ctx.call, ctx.has_units = inputs[4:8], any(inputs[8:])
    ctx.save_for_backward(*(output[1:] if ctx.has_units else inputs[:3]))
    ctx.mark_non_differentiable(*output[1:])


def _backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Any, ...]:
    needs = ctx.needs_input_grad[:2]
    if ctx.has_units:
        skipped, *units = ctx.saved_tensors
        grads = [
            unit * grad.masked_fill(skipped, 0).unsqueeze(-1) if need else unit
            for unit, need in zip(units, needs, strict=True)
        ]
    else:
        grads = torch.ops.torch_kudio.formula(*ctx.saved_tensors, grad.contiguous(), *ctx.call, *needs)[2:]
    return *(x if need else None for x, need in zip(grads, needs, strict=True)), *[None] * 8


_NAME = "torch_kudio::formula"
torch.library.define(
    _NAME,
    "(Tensor e, Tensor r, Tensor? lengths, Tensor? grad, str call, SymInt[] whole, float[] real, SymInt count, "
    "bool e_grad, bool r_grad) -> (Tensor, Tensor, Tensor, Tensor)",
)
torch.library.impl(_NAME, "CompositeExplicitAutograd", _run)
torch.library.register_fake(_NAME, _shapes)
torch.library.register_autograd(_NAME, _backward, setup_context=_keep)
