"""Makes a problem of a pattern alone, by choosing sizes and making up q, k and v."""

import math
import re
from collections.abc import Sequence
from typing import Any

from sparse_attn._emitting import Form, parse
from sparse_attn._frameworks import framework_of
from sparse_attn._problem import Noise, Problem
from sparse_attn._program import Program
from sparse_attn._signature import Symbols

_QKV = 3


def summary(form: Form) -> str:
    if form[0] in ("union", "intersect"):
        return f"({(' | ' if form[0] == 'union' else ' & ').join(map(summary, form[1:]))})"
    name: str = form[0]
    return {"prefixes": "prefix", "top": "top_p" if form[-1] else "top_k"}.get(name, name)


def _covered(program: Program, shapes: Sequence[Sequence[int]], length: str) -> int | None:
    """The most queries ("S") or keys ("N") that the block tables and captured tensors cover."""
    limits = []
    for info, shape in zip(program._signature.inputs[_QKV:], shapes, strict=True):
        for expression, size in zip(info.shape, shape, strict=True):
            if block := re.fullmatch(rf"ceildiv\({length}, (\d+)\)", expression):
                limits.append(size * int(block[1]))
            elif f"requires({length} <= {expression}," in program.ir:
                limits.append(size)
    return min(limits, default=None)


def problem_of(
    ir: str,
    tensors: Sequence[Any],
    queries: int | None = None,
    keys: int | None = None,
    batch: int = 0,
    head: int = 0,
) -> Problem:
    """A small one that has this sequence and head."""
    program = parse(ir)
    signature = program._signature
    infos = signature.inputs[_QKV:]
    described = [framework_of("tensor", x).describe(x) for x in tensors]
    shapes = [shape or (1,) for shape, _ in described]
    floats = (dtype for info, (_, dtype) in zip(infos, described, strict=True) if not info.dtype)
    dtype = next(floats, "bfloat16")
    parameters = [None] * len(program.parameters)

    symbols = Symbols(signature, [*[None] * _QKV, *shapes], parameters)
    sizes = symbols.given
    widest = max((int(x.default or 0) for x in signature.parameters if not x.real), default=0)
    queries = queries or sizes.get("S") or _covered(program, shapes, "S")
    keys = keys or sizes.get("N") or _covered(program, shapes, "N")
    keys = keys or queries or min(max(4 * widest, 512), 8192)
    groups = [size for name, size in sizes.items() if name.startswith(("X", "Gi"))]
    step = math.lcm(*groups, *map(int, re.findall(r"groups\((\d+)\)", ir))) or 1
    sizes |= {"S": queries or keys, "N": keys}
    sizes.setdefault("B", batch + 1)
    sizes.setdefault("H", (head // step + 1) * step)

    inputs: list[Any] = [Noise(tuple(symbols.shape(x)), dtype) for x in signature.inputs[:_QKV]]
    for info, x in zip(infos, tensors, strict=True):
        inputs.append(framework_of(info.name, x).convert(info.name, x, info.dtype or dtype, x))
    return Problem(program, (inputs, parameters, None, None))
