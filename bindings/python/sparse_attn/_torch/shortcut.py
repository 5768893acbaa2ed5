"""Tells `_core.Shortcut` when a call needs nothing of PyTorch but memory and a stream."""

from typing import Any

import torch

from sparse_attn import _core, _tuning
from sparse_attn._torch import direct

_is_compiling = torch.compiler.is_compiling
_any_autocast = torch._C._is_any_autocast_enabled
_function_modes = torch._C._is_torch_function_mode_enabled
_records = torch.is_grad_enabled
_deterministic = torch._C._get_deterministic_algorithms
_empty_on_cpu = getattr(torch._C._dynamo.guards, "_empty_strided_cpu", None)


def _setting(first: Any) -> tuple[Any, int, bool, bool] | None:
    """The allocator, the stream, whether autograd records, and the default of `deterministic`."""
    if _is_compiling() or _function_modes() or direct.is_watched() or _any_autocast():
        return None
    if first.is_cuda and not _tuning.before_launch:
        device = first.get_device()
        empty, stream = direct.allocator(first, device), direct.current_stream(device)
    elif first.is_cpu and _empty_on_cpu:
        empty, stream = _empty_on_cpu, 0
    else:
        return None
    return empty, stream, _records(), _deterministic()


#: It takes only tensors of exactly the given types, and none that is negated. It tells the last
#: function which inputs it writes.
SHORTCUT = _core.Shortcut(
    tuple(direct.PLAIN) if direct.EXCHANGE else (),
    direct.DTYPES,
    _setting,
    torch.Tensor.is_neg,
    torch._C._increment_version,
)
