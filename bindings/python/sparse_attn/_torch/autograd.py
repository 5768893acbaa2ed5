"""Records a call for autograd, with the program's derived backward."""

from typing import Any

import torch
from torch.autograd import forward_ad

from sparse_attn._error import Error
from sparse_attn._gradients import derive
from sparse_attn._program import Program
from sparse_attn._torch.direct import is_plain, launch
from sparse_attn._torch.ops import call_op, library, read_program, unpack
from sparse_attn._torch.shortcut import SHORTCUT


def _execute(
    program: Program, inputs: list[Any], parameters: list[Any], deterministic: bool
) -> Any:
    if (done := SHORTCUT.run(program._handle, inputs, parameters, deterministic)) is not None:
        return done
    if is_plain(inputs):
        return launch(program, inputs, parameters, None, deterministic)
    with torch._C._AutoDispatchBelowAutograd():
        return call_op(program, inputs, parameters, deterministic)


class _Differentiable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: Any) -> tuple[Any, ...]:
        program, derived, parameters, deterministic = ctx.call = call
        outputs = _execute(derived.forward, list(inputs), parameters, deterministic)
        tensors = (*inputs, *outputs)
        ctx.save_for_backward(*[tensors[place] for place in derived.saved])
        ctx.mark_non_differentiable(*[outputs[place] for place in derived.constant_outputs])
        ctx.set_materialize_grads(False)
        return tuple(outputs[: len(program.outputs)])

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *upstream: Any) -> tuple[Any, ...]:
        program, derived, parameters, deterministic = ctx.call
        gradients = [None] * len(program.inputs)
        if step := derived.backward(tuple([gradient is not None for gradient in upstream])):
            tensors = (*ctx.saved_tensors, *upstream)
            inputs = [tensors[place] for place in step.inputs]
            results = _execute(step.program, inputs, parameters, deterministic)
            for place, result in zip(step.outputs, results, strict=True):
                gradients[place] = result
        return None, *gradients


def differentiate(
    program: Program, inputs: list[Any], parameters: list[Any], deterministic: bool
) -> Any:
    recording = torch.is_grad_enabled()
    dual = forward_ad._current_level >= 0
    if dual and any(forward_ad.unpack_dual(tensor).tangent is not None for tensor in inputs):
        raise Error("there is no forward-mode differentiation", "unsupported")
    derived = derive(program, tuple([recording and tensor.requires_grad for tensor in inputs]))
    if derived is None:
        return _execute(program, inputs, parameters, deterministic)
    return _Differentiable.apply((program, derived, parameters, deterministic), *inputs)


def _autograd_op(
    text: str, inputs: list[Any], kinds: str, integers: Any, reals: Any, deterministic: bool
) -> list[Any]:
    parameters = unpack(kinds, integers, reals)
    return list(differentiate(read_program(text), inputs, parameters, deterministic))


library.impl("run", _autograd_op, "Autograd")
