"""What a program declares, and the shapes that follow from it. Sizes may be PyTorch's symbols."""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sparse_attn._error import Error


class TensorInfo(NamedTuple):
    name: str
    dtype: str | None  # None for the program's float type.
    shape: tuple[str, ...]
    written: bool


class SymbolInfo(NamedTuple):
    name: str
    default: str | None
    real: bool


class Signature(NamedTuple):
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    dimensions: tuple[SymbolInfo, ...]
    parameters: tuple[SymbolInfo, ...]


def _divide(a: Any, b: Any) -> Any:
    return a / b if isinstance(a, float) or isinstance(b, float) else a // b


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    "floordiv": operator.floordiv,
    "ceildiv": lambda a, b: (a + b - 1) // b if b > 0 else -(-a // b),
    "mod": operator.mod,
    "min": min,
    "max": max,
    "less": lambda a, b: 1 if a < b else 0,
    "sqrt": math.sqrt,
    "pow2": lambda a: 2 ** int(a),
    "ceillog2": lambda a: max(int(a) - 1, 0).bit_length(),
}


@functools.lru_cache(4096)
def _parse(expression: str) -> ast.expr:
    # The prefix keeps a name such as "in" from being a keyword.
    return ast.parse(re.sub(r"(?<![\w.])(?=[A-Za-z_])", "_", expression), mode="eval").body


class Symbols:
    """The values of dimensions and parameters. Only a call checks that they agree."""

    def __init__(
        self,
        signature: Signature,
        shapes: Sequence[Sequence[Any] | None],
        parameters: Sequence[Any],
        functions: Mapping[str, Callable[..., Any]] | None = None,
    ) -> None:
        self._functions = _FUNCTIONS | dict(functions or {})
        self._declared = {each.name: each for each in signature.dimensions + signature.parameters}
        self.given: dict[str, Any] = {
            info.name: float(value) if info.real and isinstance(value, int) else value
            for info, value in zip(signature.parameters, parameters, strict=True)
            if value is not None
        }
        axes: list[tuple[str, Any]] = []
        for info, shape in zip(signature.inputs, shapes, strict=True):
            if shape is not None and len(shape) != len(info.shape):
                raise Error(
                    f"input '{info.name}' must have rank {len(info.shape)}, as "
                    f"[{', '.join(info.shape)}], but has rank {len(shape)}"
                )
            axes += zip(info.shape, shape or (), strict=False)
        # A bare name binds a dimension, or else an axis such as "B + 1" does.
        dimensions = [dimension.name for dimension in signature.dimensions]
        for expression, size in sorted(axes, key=lambda axis: "+" in axis[0]):
            name, plus, extra = expression.partition(" + ")
            if name in dimensions and (not plus or extra.isdigit()):
                self.given.setdefault(name, size - int(extra or 0))

    def shape(self, info: TensorInfo) -> list[Any]:
        try:
            sizes = [self._evaluate(_parse(expression)) for expression in info.shape]
        except (ArithmeticError, ValueError) as error:
            raise Error(f"'{info.name}' has no shape [{', '.join(info.shape)}]: {error}") from None
        return [int(size) if isinstance(size, float) else size for size in sizes]

    def _evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(name) if name[1:] in self.given:
                return self.given[name[1:]]
            case ast.Name(name):
                if (default := self._declared[name[1:]].default) is None:
                    raise Error(f"missing parameter '{name[1:]}', which has no default")
                return self._evaluate(_parse(default))
            case ast.UnaryOp(_, operand):
                return -self._evaluate(operand)
            case ast.BinOp(left, kind, right):
                return self._functions[type(kind)](self._evaluate(left), self._evaluate(right))
            case ast.Call(ast.Name(name), operands):
                return self._functions[name[1:]](*map(self._evaluate, operands))
        return ast.literal_eval(node)
