"""What torch.compile needs of code that also runs without PyTorch."""

import sys
from collections.abc import Callable
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., object])


def constant(function: Function) -> Function:
    """Makes torch.compile call a pure function of plain values, rather than trace it.

    This is torch.compiler.assume_constant_result, which would import PyTorch.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def is_compiling() -> bool:
    # Another thread may be in the middle of importing PyTorch.
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    return compiler is not None and compiler.is_dynamo_compiling()


def is_integer(value: object) -> bool:
    """torch.export passes its symbols as they are, where torch.compile makes them seem ints."""
    return isinstance(value, int) or type(value).__name__ == "SymInt"
