"""Writes the IR of a pattern.

A form is a pattern's structure as nested tuples, without its tensors and numbers. Those come in
the order in which this module declares inputs and parameters: a node's parts first, then its own.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from sparse_attn import _scalars
from sparse_attn._compiling import constant, is_compiling
from sparse_attn._error import Error
from sparse_attn._program import Outline, Program, program_of
from sparse_attn._text import ProgramText

Form = tuple[Any, ...]


class Options(NamedTuple):
    """What a call adds to its pattern. The inputs are q, k, v and sinks, then the pattern's, then
    those of the score function. The parameters are scale and value_dim, then the same."""

    key_rank: int = 4
    values: str | None = "v"  # "k" if they are the keys, and None for a list of the pattern.
    sinks: bool = False
    value_dim: bool = False
    score_mod: tuple[_scalars.Step, ...] | None = None


class _Tensor(NamedTuple):
    name: str
    stride: int = 1
    width: str = "D"


class _Emitter:
    def __init__(self, options: Options) -> None:
        text = self.text = ProgramText()
        for name, default in ("B", "1"), ("S", "4096"), ("N", "S"), ("H", "32"):
            text.dimension(name, default)
        heads = [text.dimension("G", "H")] if options.key_rank == 4 else []
        text.dimension("D", "128")
        text.input("q", "float", ["B", "S", "H", "D"])
        text.input("k", "float", ["B", "N", *heads, "D"])
        if options.values == "v":
            text.input("v", "float", ["B", "N", *heads, text.dimension("Dv", "D")])
        if options.sinks:
            text.input("sinks", "f32", ["H"])
        text.parameter("scale", real=True, default="1 / sqrt(D)")
        if options.value_dim:
            text.parameter("value_dim")
        self._selecting = False

    def emit(self, form: Form | None) -> Any:
        return None if form is None else getattr(self, form[0])(*form[1:])

    def _groups(self, present: bool) -> list[str]:
        return [self.text.dimension("X")] if present else []

    def union(self, *parts: Form) -> str:
        return self.text.op("either", f"union {', '.join(map(self.emit, parts))}")

    def intersect(self, *parts: Form) -> str:
        return self.text.op("both", f"intersect {', '.join(map(self.emit, parts))}")

    def causal(self, lag: int | None) -> str:
        amount = self.text.parameter("lag") if lag is None else lag
        return self.text.op("past", f"causal lag({amount})" if amount else "causal")

    def window(self) -> str:
        return self.text.op("recent", f"window({self.text.parameter('window')})")

    def prefix(self) -> str:
        return self.text.op("first", f"prefix({self.text.parameter('prefix')})")

    def prefixes(self) -> str:
        return self.text.op("first", f"prefix {self.text.input('lengths', 'i32', ['B'])}")

    def documents(self) -> str:
        return self.text.op("own", f"documents {self.text.input('ids', 'i32', ['B', 'N'])}")

    def tail(self, stride: int, own: bool) -> str:
        return self.text.op("rest", f"tail({stride:d}){' own' * own}")

    def blocks(self, rank: int, queries: int, keys: int) -> str:
        counts = [f"ceildiv(S, {queries:d})", f"ceildiv(N, {keys:d})"]
        table = self.text.input("blocks", "bool", ["B", *self._groups(rank == 4), *counts])
        return self.text.op("marked", f"blocks {table} size({queries:d}, {keys:d})")

    def indices(self, rank: int, counted: bool) -> str:
        rows = ["B", "S", *self._groups(rank == 4)]
        code = f"indices {self.text.input('keys', 'i32', [*rows, self.text.dimension('K')])}"
        if counted:
            code += f" counts({self.text.input('key_counts', 'i32', rows)})"
        return self.text.op("listed", code)

    def mask(self, steps: tuple[_scalars.Step, ...]) -> str:
        heads = None if self._selecting else "H"
        return self.text.op("kept", f"mask{_scalars.region(self.text, steps, 'bool', heads)}")

    def given_keys(self, rank: int) -> _Tensor:
        shape = ["B", "N", *([self.text.dimension("Gi")] if rank == 4 else [])]
        width = self.text.dimension("Di")
        return _Tensor(self.text.input("index_k", "float", [*shape, width]), 1, width)

    def own_keys(self) -> _Tensor:
        return _Tensor("%k")

    def given_scores(self, rank: int) -> _Tensor:
        return _Tensor(self.text.input("scores", "f32", ["B", "S", *self._groups(rank == 4), "N"]))

    def pool(self, source: Form, kind: str, stride: int, gate: int | None, bias: bool) -> _Tensor:
        x = self.emit(source)
        code = f"pool {kind} {x.name}"
        if gate is not None:
            shape = ["B", "N", *([self.text.dimension("Gi")] if gate == 4 else []), x.width]
            code += f" gate({self.text.input('gate', 'float', shape)})"
        if bias:
            code += f" bias({self.text.input('bias', 'f32', [f'{stride:d}', x.width])})"
        name = self.text.op("pooled", f"{code} stride({stride:d})")
        return _Tensor(name, x.stride * stride, x.width)

    def score(
        self,
        keys: Form,
        given_q: bool,
        weighted: bool,
        groups: int | None,
        scaled: bool,
        fp8: bool,
        activation: tuple[_scalars.Step, ...] | None,
    ) -> _Tensor:
        text, k = self.text, self.emit(keys)
        heads = text.dimension("Hi") if given_q else "H"
        q = text.input("index_q", "float", ["B", "S", heads, k.width]) if given_q else "%q"
        code = f"score {q}, {k.name}"
        if weighted:
            code += f" weights({text.input('weights', 'f32', ['B', 'S', heads])})"
        if groups is not None or not given_q:
            code += f" groups({'H' if groups is None else int(groups)})"
        if scaled or not given_q:
            code += f" scale({text.parameter('index_scale', real=True) if scaled else 'scale'})"
        code += " fp8(1)" * fp8
        if activation is not None:
            code += f" activation{_scalars.region(text, activation, 'float')}"
        return _Tensor(text.op("ranks", code), k.stride)

    def top(self, by: Form, among: Form | None, forced: Form | None, by_mass: bool) -> str:
        scores = self.emit(by)
        self._selecting = True
        clauses = [("among", self.emit(among)), ("forced", self.emit(forced))]
        self._selecting = False
        code = f"top_k {scores.name}"
        if by_mass:
            code = f"top_p {scores.name} p({self.text.parameter('p', real=True)})"
        code += f" k({self.text.parameter('budget')})"
        code += "".join(f" {clause}({pattern})" for clause, pattern in clauses if pattern)
        chosen = self.text.op("best", code)
        return chosen if scores.stride == 1 else self.text.op("tokens", f"expand {chosen}")


def write(form: Form | None, options: Options, values: Sequence[object] = ()) -> str:
    """`values` become the defaults of the parameters."""
    emitter = _Emitter(options)
    text, pattern = emitter.text, emitter.emit(form)
    if options.values is None:
        return text.finish("select", f"list {pattern}", ["indices", "counts"], values)
    code = f"attend %q, %k, %{options.values}"
    code += f" over({pattern})" * (pattern is not None) + " sinks(%sinks)" * options.sinks
    code += " scale(scale)" + " value_dim(value_dim)" * options.value_dim
    if options.score_mod is not None:
        code += f" score{_scalars.region(text, options.score_mod, 'float')}"
    return text.finish("attention", code, ["out", "lse"], values)


def parse(text: str) -> Program:
    try:
        return program_of(text)
    except Error as error:
        # The place is in text that the caller never saw.
        reason = str(error).partition("error: ")[2].partition("\n")[0] or str(error)
        raise Error(f"the pattern is not valid: {reason}", error.status) from None


@functools.lru_cache(1024)
def _program(form: Form | None, options: tuple[Any, ...]) -> Program:
    return parse(write(form, Options(*options)))


@constant
def _outline(form: Form | None, options: tuple[Any, ...]) -> tuple[Any, ...]:
    program = _program(form, options)
    return program.ir, program.inputs, program.outputs, program.parameters, program._types, ()


def program_for(form: Form | None, options: tuple[Any, ...]) -> Any:
    """`options` are the fields of Options. Under torch.compile, gives only an Outline."""
    if is_compiling():
        return Outline(*_outline(form, options))
    return _program(form, options)
