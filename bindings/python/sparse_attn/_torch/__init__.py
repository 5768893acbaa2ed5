"""The framework of PyTorch tensors: checks a call, applies autocast, and picks its way.

A call that nothing traces skips the dispatcher, which takes longer than a launch.
"""

from collections.abc import Sequence
from typing import Any

import torch

from sparse_attn import _core, _frameworks
from sparse_attn._compiling import constant
from sparse_attn._error import Error
from sparse_attn._program import Program
from sparse_attn._torch.autograd import differentiate
from sparse_attn._torch.direct import DTYPES, allocator, bind_outputs, export, is_plain, launch
from sparse_attn._torch.ops import call_op, call_writing_op
from sparse_attn._torch.shortcut import SHORTCUT

_FLOATS = (torch.bfloat16, torch.float16, torch.float32)

_is_compiling = torch.compiler.is_compiling
_any_autocast = torch._C._is_any_autocast_enabled
_any_requires_grad = torch._C._any_requires_grad
_frameworks.shortcut = SHORTCUT.call


def _check_types(names: Sequence[str], tensors: list[Any], optional: bool = False) -> None:
    for name, tensor in zip(names, tensors, strict=True):
        if not isinstance(tensor, torch.Tensor) and not (optional and tensor is None):
            got = type(tensor).__name__
            raise Error(f"'{name}' must be a torch.Tensor like the first input, got {got}")


def _autocast(program: Program, inputs: list[Any]) -> list[Any]:
    device = inputs[0].device.type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return inputs
    dtype = torch.get_autocast_dtype(device)
    # What is written in place cannot be cast, so the others follow it.
    for place in program._written:
        dtype = inputs[place].dtype if program._types[place] is None else dtype
    cast = list(inputs)
    for place, declared in enumerate(program._types):
        is_float = declared in (None, "float32") and inputs[place].dtype in _FLOATS
        if is_float and place not in program._written:
            cast[place] = inputs[place].to(dtype if declared is None else torch.float32)
    return cast


def _refuse_gradients(program: Program, inputs: list[Any], outputs: list[Any] | None) -> None:
    pairs = zip(program.inputs + program.outputs, inputs + (outputs or []), strict=False)
    for name, tensor in pairs:
        if tensor is not None and tensor.requires_grad:
            raise Error(
                f"'{name}' requires a gradient, but a call that writes in place has none: "
                "detach it, or call under torch.no_grad()",
                "unsupported",
            )


def _refuse_learnt_numbers(program: Program, parameters: list[Any]) -> None:
    for name, value in zip(program.parameters, parameters, strict=True):
        if isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled():
            raise Error(
                f"'{name}' requires a gradient, but a number gets none: detach it, or apply it to "
                "an input or in a score function",
                "unsupported",
            )


def run(
    program: Program,
    inputs: list[Any],
    parameters: list[Any],
    outputs: list[Any] | None,
    deterministic: bool | None,
) -> Any:
    eager = not _is_compiling()
    if eager and outputs is None:
        done = SHORTCUT.run(program._handle, inputs, parameters, deterministic)
        if done is not None:
            return done
    if deterministic is None:
        deterministic = torch.are_deterministic_algorithms_enabled()
    deterministic = bool(deterministic)
    direct = eager and is_plain(inputs)
    if not direct:
        _check_types(program.inputs, inputs)
        _refuse_learnt_numbers(program, parameters)
    if not direct or _any_autocast():
        inputs = _autocast(program, inputs)

    if outputs is not None or program._written:
        if outputs is not None:
            _check_types(program.outputs, outputs, optional=True)
        if torch.is_grad_enabled() and (not direct or _any_requires_grad(*inputs, *outputs or ())):
            _refuse_gradients(program, inputs, outputs)
        if not direct:
            return call_writing_op(program, inputs, parameters, outputs, deterministic)
        changed = [inputs[place] for place in program._written]
        torch._C._increment_version(changed + [x for x in outputs or () if x is not None])
    elif not direct:
        return call_op(program, inputs, parameters, deterministic)
    elif torch.is_grad_enabled() and _any_requires_grad(*inputs, *parameters):
        _refuse_learnt_numbers(program, parameters)
        return differentiate(program, inputs, parameters, deterministic)
    return launch(program, inputs, parameters, outputs, deterministic)


def begin(
    program: Program,
    inputs: list[Any],
    parameters: list[Any],
    outputs: list[Any] | None,
    deterministic: bool | None,
) -> _core.Call:
    if deterministic is None:
        deterministic = torch.are_deterministic_algorithms_enabled()
    _check_types(program.inputs, inputs)
    inputs = _autocast(program, inputs)
    exported = export(program.inputs, inputs)
    call = _core.Call(program._handle, exported, parameters, bool(deterministic))
    if outputs is not None:
        _check_types(program.outputs, outputs, optional=True)
        bind_outputs(program, call, allocator(inputs[0], call.cuda_device()), outputs)
    return call


@constant
def _name_of(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def describe(array: Any) -> tuple[tuple[int, ...], str]:
    return array.shape, _name_of(array.dtype)


def convert(name: str, array: Any, dtype: str, like: Any) -> Any:
    if array.ndim == 0:
        array = array.reshape(1).to(like.device)
    wanted = DTYPES[dtype]
    if array.dtype == wanted:
        return array
    converted = array.to(wanted)
    # On a GPU the check would have to wait for it.
    checked = dtype == "int32" and not _is_compiling() and array.is_cpu and is_plain([array])
    if checked and not torch.equal(converted.to(array.dtype), array):
        raise Error(f"'{name}' holds a value that exceeds 32 bits")
    return converted


def to_bytes(array: Any) -> bytes:
    return _core.to_bytes(torch.utils.dlpack.to_dlpack(array.detach().cpu().resolve_neg()))
