import collections
import textwrap
from collections.abc import Sequence
from typing import Any

from sparse_attn._error import Error


class ProgramText:
    """A program that is being written. Its names and messages are never a user's text."""

    def __init__(self) -> None:
        self._uses: collections.Counter[str] = collections.Counter()
        self._dimensions: list[str] = []
        self._parameters: list[tuple[str, str | None]] = []
        self._inputs: list[str] = []
        self._requirements: dict[str, None] = {}
        self._body: list[str] = []

    def _fresh(self, stem: str) -> str:
        self._uses[stem] += 1
        return stem if self._uses[stem] == 1 else f"{stem}_{self._uses[stem]}"

    def dimension(self, stem: str, default: str | None = None) -> str:
        name = self._fresh(stem)
        self._dimensions.append(f"{name} = {default}" if default else name)
        return name

    def parameter(self, stem: str, real: bool = False, default: str | None = None) -> str:
        name = self._fresh(stem)
        self._parameters.append((f"{name}: {'real' if real else 'int'}", default))
        return name

    def input(self, stem: str, dtype: str, shape: Sequence[str]) -> str:
        name = "%" + self._fresh(stem)
        self._inputs.append(f"{name}: {dtype}[{', '.join(shape)}]")
        return name

    def require(self, condition: str, message: str) -> None:
        self._requirements[f'\n    requires({condition}, "{message}")'] = None

    def op(self, stem: str, code: str) -> str:
        name = "%" + self._fresh(stem)
        self._body.append(f"{name} = {code}")
        return name

    def finish(self, name: str, last: str, results: Sequence[str], values: Sequence[object]) -> str:
        """`last` gives the results. `values` become the defaults of the first parameters."""
        parameters = []
        for place, (declared, default) in enumerate(self._parameters):
            if place < len(values) and (value := values[place]) is not None:
                if not hasattr(value, "__float__"):
                    symbol = declared.partition(":")[0]
                    raise Error(f"'{symbol}' must be a number, got {type(value).__name__}")
                default = _number(value, real=declared.endswith("real"))
            parameters.append(f"{declared} = {default}" if default else declared)
        body = [
            *self._body,
            f"{', '.join(f'%{result}' for result in results)} = {last}",
            f"return {', '.join(f'{result} = %{result}' for result in results)}",
        ]
        header = f"sparse_attn.program @{name} version 1" + _clause("dims", self._dimensions)
        header += _clause("params", parameters) + _clause("inputs", self._inputs)
        return header + "".join(self._requirements) + " {\n  " + "\n  ".join(body) + "\n}\n"


def _number(value: Any, real: bool) -> str:
    if not real:
        return str(int(value))
    digits, e, exponent = repr(float(value)).partition("e")
    return f"{digits}{'' if '.' in digits else '.0'}{e}{exponent}"


def _clause(keyword: str, items: Sequence[str]) -> str:
    if not items:
        return ""
    # Lines break between items alone.
    joined = ", ".join(item.replace(" ", "\0") for item in items)
    first = f"    {keyword}("
    lines = textwrap.TextWrapper(98, first, " " * len(first), break_long_words=False).wrap(joined)
    return "\n" + "\n".join(lines).replace("\0", " ") + ")"
