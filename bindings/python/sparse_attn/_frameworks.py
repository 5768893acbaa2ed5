"""What DLPack leaves to an array's framework. Each is imported only once its arrays turn up."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from sparse_attn import _arrays
from sparse_attn._error import Error

if TYPE_CHECKING:
    from sparse_attn._core import Call
    from sparse_attn._program import Program

# Inputs, parameters and outputs in the program's order, and `deterministic`. None is "not given".
Arguments = tuple[list[Any], list[Any], list[Any] | None, bool | None]

#: `_core.Shortcut.call`, once PyTorch's tensors have turned up.
shortcut: Callable[..., list[Any] | None] | None = None


class Framework(Protocol):
    def run(
        self,
        program: "Program",
        inputs: list[Any],
        parameters: list[Any],
        outputs: list[Any] | None,
        deterministic: bool | None,
    ) -> list[Any]: ...

    def begin(
        self,
        program: "Program",
        inputs: list[Any],
        parameters: list[Any],
        outputs: list[Any] | None,
        deterministic: bool | None,
    ) -> "Call":
        """The call, with its outputs only if some are given."""

    def describe(self, array: Any) -> tuple[tuple[int, ...], str]:
        """The shape, and the type as NumPy and PyTorch name it."""

    def convert(self, name: str, array: Any, dtype: str, like: Any) -> Any:
        """An array of rank 0 also gains an axis, and moves to the device of `like`."""

    def to_bytes(self, array: Any) -> bytes: ...


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__")


def framework_of(name: str, array: object) -> Framework:
    if hasattr(array, "requires_grad") and hasattr(array, "is_cuda"):
        import sparse_attn._torch as module

        return module
    if not is_array(array):
        raise Error(f"'{name}' must be an array that speaks DLPack, got {type(array).__name__}")
    return _arrays
