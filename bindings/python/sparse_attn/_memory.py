"""Memory for the outputs of frameworks whose allocator is unknown. They adopt it through DLPack."""

import contextlib
import ctypes
import functools
import math
import weakref
from collections.abc import Iterator
from typing import Any

from sparse_attn import _core
from sparse_attn._error import Error

_HOST_ALIGNMENT = 64


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Error(f"the CUDA driver cannot be loaded: {error}", "unavailable") from None


def _driver(function: str, *arguments: Any) -> None:
    if code := getattr(_library(), function)(*arguments):
        raise Error(f"{function} failed with CUDA error {code}", "device_failed")


@functools.cache
def _primary_context(index: int) -> ctypes.c_void_p:
    device, context = ctypes.c_int(), ctypes.c_void_p()
    _driver("cuInit", 0)
    _driver("cuDeviceGet", ctypes.byref(device), index)
    _driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    return context


@contextlib.contextmanager
def _on(device: int) -> Iterator[None]:
    _driver("cuCtxPushCurrent_v2", _primary_context(device))
    try:
        yield
    finally:
        _driver("cuCtxPopCurrent_v2", ctypes.byref(ctypes.c_void_p()))


def _free(address: int, device: int) -> None:
    with contextlib.suppress(Error), _on(device):
        _driver("cuMemFree_v2", ctypes.c_uint64(address))


class DeviceMemory:
    def __init__(self, size: int, device: int) -> None:
        self.size = size
        self.address = 0
        self._device = device
        if size:
            address = ctypes.c_uint64()
            with self.context():
                _driver("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
            self.address = address.value
            weakref.finalize(self, _free, self.address, device).atexit = False

    def context(self) -> contextlib.AbstractContextManager[None]:
        return _on(self._device)


def synchronize() -> None:
    """Waits for the current context's default stream."""
    _driver("cuStreamSynchronize", None)


def empty(shape: tuple[int, ...], dtype: str, cuda_device: int | None) -> Any:
    size = math.prod(shape) * _core.item_size(dtype)
    if cuda_device is not None:
        memory = DeviceMemory(size, cuda_device)
        return _core.wrap(memory, memory.address, shape, dtype, cuda_device)
    buffer = ctypes.c_char.from_buffer(bytearray(size + _HOST_ALIGNMENT))
    address = ctypes.addressof(buffer)
    return _core.wrap(buffer, address + -address % _HOST_ALIGNMENT, shape, dtype, None)
