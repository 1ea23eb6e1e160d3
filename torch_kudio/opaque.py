"""A formula as one operator in a compiled graph, so that it keeps its kernels there.

The operator runs the formula eagerly. Each row's value depends on that row alone, so one backward pass gives every
row's gradient, which the graph only has to scale. Outside the compiler it is never used: there it would hide the
formula from `torch.func` and from second derivatives.
"""

import ast
import functools
import os
import pkgutil
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .convention import Batch, result_dtype
from .internals import at_trace_time, can_be_opaque, recording
from .rule import Scores


def opaque(formula: Callable[..., Scores], name: str, batch: Batch, *options: Any) -> Scores:
    """`formula(batch, *options)`, with a value for each row.

    `name` says where the formula is, as "module:function", and the options are numbers, texts and plain tuples.
    """
    if not (torch.compiler.is_compiling() and can_be_opaque() and _wanted()):
        return formula(batch, *options)
    e, r, grad = batch.estimate, batch.reference, torch.is_grad_enabled()
    needs = grad and e.requires_grad, grad and r.requires_grad
    value, skipped, _, _ = torch.ops.torch_kudio.formula(e, r, batch.lengths, _literal((name, options)), *needs)
    return Scores(value, skipped)


@at_trace_time
def _wanted() -> bool:
    return os.environ.get("TORCH_KUDIO_KERNELS") != "0"


@at_trace_time
def _literal(call: tuple) -> str:
    return repr(call)


@functools.cache
def _parsed(call: str) -> tuple[Callable[..., Scores], tuple]:
    name, options = ast.literal_eval(call)
    return pkgutil.resolve_name(f"{__package__}.{name}"), options


def _run(e: Tensor, r: Tensor, lengths: Tensor | None, name: str, *needs: bool) -> tuple[Tensor, ...]:
    formula, options = _parsed(name)
    with recording():
        pair = [x.detach().to(result_dtype(e, r)).requires_grad_(need) for x, need in zip((e, r), needs, strict=True)]
        value, skipped = formula(Batch(pair[0], pair[1], lengths, (len(e),)), *options)
        wanted = [x for x in pair if x.requires_grad]
        grads = iter(
            torch.autograd.grad(value, wanted, torch.ones_like(value), materialize_grads=True) if wanted else ()
        )
    units = [next(grads).contiguous() if x.requires_grad else x.new_empty(0) for x in pair]
    return value.detach().to(result_dtype(e, r), copy=True), skipped.clone(), *units


def _shapes(e: Tensor, r: Tensor, lengths: Tensor | None, name: str, *needs: bool) -> tuple[Tensor, ...]:
    dtype = result_dtype(e, r)
    units = (e.new_empty(e.shape if need else 0, dtype=dtype) for need in needs)
    return e.new_empty(e.shape[0], dtype=dtype), e.new_empty(e.shape[0], dtype=torch.bool), *units


def _keep(ctx: Any, inputs: tuple, output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.needs = inputs[4:]


def _backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    skipped, *units = ctx.saved_tensors
    scale = grad.masked_fill(skipped, 0).unsqueeze(-1)
    return *(unit * scale if need else None for unit, need in zip(units, ctx.needs, strict=True)), *[None] * 4


_NAME = "torch_kudio::formula"
torch.library.define(
    _NAME,
    "(Tensor e, Tensor r, Tensor? lengths, str name, bool e_grad, bool r_grad) -> (Tensor, Tensor, Tensor, Tensor)",
)
torch.library.impl(_NAME, "CompositeExplicitAutograd", _run)
torch.library.register_fake(_NAME, _shapes)
torch.library.register_autograd(_NAME, _backward, setup_context=_keep)
