"""What DLPack leaves to an array's framework: allocation and the current stream.

Neither framework is imported here. Whoever has made an array has imported it already.
"""

import sys
from typing import Any, Protocol

from sparse_attn import _core
from sparse_attn._error import Error


class Framework(Protocol):
    def export(self, name: str, array: Any) -> Any:
        """Returns something that _core reads through DLPack, without a copy."""

    def empty(self, like: Any, shape: list[int], dtype: str) -> Any: ...

    def run(self, call: _core.Call, like: Any) -> None: ...


def _wrong_type(name: str, expected: str, value: object) -> Error:
    return Error(f"'{name}' must be {expected}, got {type(value).__qualname__}")


class _NumPy:
    def __init__(self, numpy: Any) -> None:
        self._numpy = numpy

    def export(self, name: str, array: Any) -> Any:
        if not isinstance(array, self._numpy.ndarray):
            raise _wrong_type(name, "a numpy.ndarray like the first input", array)
        return array

    def empty(self, like: Any, shape: list[int], dtype: str) -> Any:
        return self._numpy.empty(shape, dtype)

    def run(self, call: _core.Call, like: Any) -> None:
        call.run(0, 0, 0)


class _Torch:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        # Tensor.__dlpack__ and torch.cuda.current_stream each take longer than the launch itself.
        self._to_dlpack = torch.utils.dlpack.to_dlpack
        self._stream = getattr(torch._C, "_cuda_getCurrentRawStream", None) or (
            lambda index: torch.cuda.current_stream(index).cuda_stream
        )

    def export(self, name: str, array: Any) -> Any:
        if not isinstance(array, self._torch.Tensor):
            raise _wrong_type(name, "a torch.Tensor like the first input", array)
        if array.requires_grad and self._torch.is_grad_enabled():
            raise Error(
                f"'{name}' requires a gradient, but only the forward pass is computed: "
                "detach it, or call under torch.no_grad()",
                "unsupported",
            )
        try:
            return self._to_dlpack(array)
        except (RuntimeError, BufferError, ValueError) as error:
            raise Error(f"'{name}' must be a dense cpu or CUDA tensor: {error}") from None

    def empty(self, like: Any, shape: list[int], dtype: str) -> Any:
        # As a keyword, the size parses in half the time.
        return like.new_empty(size=shape, dtype=getattr(self._torch, dtype))

    def run(self, call: _core.Call, like: Any) -> None:
        stream = self._stream(like.get_device()) if like.is_cuda else 0
        if size := call.workspace_size():
            # The allocator hands this block out again only to later work on the same stream.
            workspace = like.new_empty(size=(size,), dtype=self._torch.uint8)
            call.run(stream, workspace.data_ptr(), size)
        else:
            call.run(stream, 0, 0)


_by_type: dict[type, Framework] = {}


def framework_of(name: str, array: object) -> Framework:
    if framework := _by_type.get(type(array)):
        return framework
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return _by_type.setdefault(type(array), _Torch(torch))
    if (numpy := sys.modules.get("numpy")) and isinstance(array, numpy.ndarray):
        return _by_type.setdefault(type(array), _NumPy(numpy))
    raise _wrong_type(name, "a torch.Tensor or a numpy.ndarray", array)
