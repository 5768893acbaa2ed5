"""Launches a program on tensors that have memory, past the dispatcher."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from sparse_attn import _core, _tuning
from sparse_attn._error import Error
from sparse_attn._program import Program

PLAIN = frozenset((torch.Tensor, torch.nn.Parameter))
DTYPES = {
    str(dtype).removeprefix("torch."): dtype
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}

_has_overrides = torch.overrides.has_torch_function
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_transformed = torch._C._are_functorch_transforms_active
_jit_trace = torch._C._get_tracing_state
_is_negated = torch.Tensor.is_neg
# torch.cuda.current_stream, Tensor.__dlpack__ and to_dlpack each take a good part of a launch.
_stream = getattr(torch._C, "_cuda_getCurrentRawStream", None)
_current_device = getattr(torch._C, "_cuda_getDevice", None)
# What Inductor's code allocates with: it skips the dispatcher, and knows only the current device.
_empty_on_current = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)
EXCHANGE = _core.register_exchange(torch.Tensor)


def export(names: Sequence[str], tensors: list[Any]) -> list[Any]:
    if EXCHANGE:
        return tensors
    exported = []
    for name, tensor in zip(names, tensors, strict=True):
        try:
            exported.append(torch.utils.dlpack.to_dlpack(tensor))
        except (RuntimeError, BufferError, ValueError) as error:
            raise Error(f"'{name}' must be a dense cpu or CUDA tensor: {error}") from None
    return exported


def allocator(like: Any, device: int | None) -> Any:
    """A function of shape, packed strides and type that gives a tensor on the device of `like`."""
    if _empty_on_current and _current_device and device is not None and device == _current_device():
        return _empty_on_current
    return lambda shape, _, dtype: like.new_empty(size=shape, dtype=dtype)


def current_stream(device: int | None) -> int:
    return 0 if device is None or _stream is None else _stream(device)


def bind_outputs(program: Program, call: _core.Call, empty: Any, given: list[Any] | None) -> Any:
    forms = call.infer_outputs()
    if given is None:
        outputs = [empty(shape, strides, DTYPES[dtype]) for shape, strides, dtype in forms]
    else:
        outputs = [
            empty(shape, strides, DTYPES[dtype]) if output is None else output
            for output, (shape, strides, dtype) in zip(given, forms, strict=True)
        ]
    call.set_outputs(export(program.outputs, outputs))
    return outputs


def _with_signs(program: Program, inputs: list[Any], given: list[Any] | None) -> list[Any]:
    """DLPack ignores the bit by which a view such as `z.conj().imag` negates its memory."""
    written = {program.inputs[place]: inputs[place] for place in program._written}
    written.update(zip(program.outputs, given or (), strict=False))
    for name, tensor in written.items():
        if tensor is not None and tensor.is_neg():
            raise Error(f"'{name}' is written, so it must not be a negated view")
    return [tensor.resolve_neg() for tensor in inputs]


def launch(
    program: Program,
    inputs: list[Any],
    parameters: list[Any],
    given: list[Any] | None,
    deterministic: bool,
) -> Any:
    if any(map(_is_negated, inputs)) or (
        given and any(x is not None and x.is_neg() for x in given)
    ):
        inputs = _with_signs(program, inputs, given)
    call = _core.Call(program._handle, export(program.inputs, inputs), parameters, deterministic)
    device = call.cuda_device()
    empty = allocator(inputs[0], device)
    outputs = bind_outputs(program, call, empty, given)
    stream = current_stream(device)
    if _tuning.before_launch and device is not None:
        _tuning.before_launch(program.name, call)
    if size := call.workspace_size():
        # The allocator hands this block out again only to later work on the same stream.
        workspace = empty((size,), (1,), torch.uint8)
        call.run(stream, workspace.data_ptr(), size)
    else:
        call.run(stream, 0, 0)
    return outputs


def is_watched() -> bool:
    """Whether a dispatch mode, a transform or a trace must see each op."""
    return bool(
        _dispatch_modes() or _is_transformed() or _jit_trace() or forward_ad._current_level >= 0
    )


def is_plain(tensors: list[Any]) -> bool:
    """Whether these have memory, and nothing watches the ops."""
    return PLAIN.issuperset(map(type, tensors)) and not (
        tensors[0].is_meta or _has_overrides(tensors) or is_watched()
    )
