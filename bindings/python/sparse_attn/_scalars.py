"""Turns a trace into a region's ops, with PyTorch's rules of promotion, rounding and indexing."""

import dataclasses
import functools
import math
import struct
from collections.abc import Callable
from typing import Any, NoReturn

from sparse_attn._error import Error
from sparse_attn._text import ProgramText

# ("argument", name), ("literal", kind, value), ("number", kind, sign), ("table", kind, rank),
# ("read", table, index...) or (operation, operand...)
Step = tuple[Any, ...]

_TYPES = {"bool": "i1", "int": "i32", "float": "f32"}
_STORED = {"bool": "bool", "int": "i32", "float": "f32", "half": "float"}


@dataclasses.dataclass(frozen=True)
class Value:
    name: str
    # "bool", "int", "float", or "long": an integer past 32 bits, held as a float.
    kind: str
    natural: bool = False
    literal: float | None = None
    parameter: str | None = None
    # For an argument: its name for users, and the dimension that it runs over.
    runs_over: tuple[str, str] | None = None
    from_score: bool = False


def _refuse(message: str) -> NoReturn:
    raise Error(message, "unsupported")


class Region:
    def __init__(self, text: ProgramText, heads: str | None = "H") -> None:
        """`heads` is the dimension that the head argument runs over, if it has a name."""
        self.text = text
        self.heads = heads
        self.lines: list[str] = []
        self._known: dict[str, Value] = {}
        self._operation = ""
        self._from_score = False

    def lower(self, steps: tuple[Step, ...]) -> Value:
        values: list[Any] = []
        for operation, *rest in steps:
            self._operation = operation
            if operation in ("argument", "literal", "number", "table"):
                self._from_score = False
                values.append(getattr(self, operation)(*rest))
                continue
            operands = [values[place] for place in rest]
            self._from_score = any(getattr(each, "from_score", False) for each in operands)
            rule = Region.read if operation == "read" else _RULES[operation]
            values.append(rule(self, *operands))
        last: Value = values[-1]
        return last

    def emit(self, code: str, kind: str, **facts: Any) -> Value:
        if code not in self._known:
            name = f"%{len(self.lines)}"
            self.lines.append(f"{name} = {code}")
            self._known[code] = Value(name, kind, from_score=self._from_score, **facts)
        return self._known[code]

    def op(self, name: str, *operands: Value, natural: bool = False) -> Value:
        kind = operands[-1].kind
        names = ", ".join(operand.name for operand in operands)
        return self.emit(f"{name} {names} : {_TYPES[kind]}", kind, natural=natural)

    def argument(self, name: str) -> Value:
        if name == "score":
            return Value("%x", "float", from_score=True)
        if name == "batch":
            return Value("%batch", "int", True, runs_over=("b", "B"))
        if name == "head":
            return Value("%head", "int", True, runs_over=("h", self.heads) if self.heads else None)
        if name == "key":
            return Value("%s", "int", True, runs_over=("kv_idx", "N"))
        position = Value("%t", "int", runs_over=("q_idx", "N"))
        if name == "position":
            return position
        index = self.op("arith.subi", position, self.emit("value(N - S) : i32", "int"))
        return Value(index.name, "int", True, runs_over=("q_idx", "S"))

    def literal(self, kind: str, value: Any) -> Value:
        if kind == "bool":
            value = bool(value)
            code = "true" if value else "false"
        elif kind == "int":
            value = int(value)
            code = f"{value} : i32"
        else:
            value = float(value)
            bits = struct.unpack("I", struct.pack("f", value))[0]
            code = f"{value:.8e} : f32" if math.isfinite(value) else f"0x{bits:08X} : f32"
        made = self.emit(f"arith.constant {code}", kind)
        return Value(made.name, kind, natural=kind != "float" and value >= 0, literal=value)

    def number(self, kind: str, sign: int) -> Value:
        name = self.text.parameter("constant", real=kind != "int")
        code = f"value({name}) : {'i32' if kind == 'int' else 'f32'}"
        return self.emit(code, kind, natural=kind == "int" and sign > 0, parameter=name)

    def table(self, kind: str, rank: int) -> tuple[str, str, list[str]]:
        shape = [self.text.dimension("T") for _ in range(rank)]
        name = self.text.input("table", _STORED[kind], shape)
        return name, "float" if kind == "half" else kind, shape

    def read(self, table: tuple[str, str, list[str]], *indices: Value) -> Value:
        name, kind, shape = table
        places = []
        for axis, (index, size) in enumerate(zip(indices, shape, strict=True)):
            if index.kind != "int":
                _refuse(f"cannot trace indexing with a {index.kind}: convert it with .int()")
            if index.runs_over:
                argument, extent = index.runs_over
                message = f"axis {axis} of a captured tensor is too short for {argument}"
                self.text.require(f"{extent} <= {size}", message)
            elif not index.natural:
                wrapped = self.op("arith.addi", index, self.emit(f"value({size}) : i32", "int"))
                index = self.where(self.negative(index), wrapped, index)
            places.append(index.name)
        return self.emit(f"read {name}[{', '.join(places)}] : {_TYPES[kind]}", kind)

    def cast(self, x: Value, kind: str) -> Value:
        if x.kind == "long":
            if kind != "float":
                _refuse(f"cannot trace '{self._operation}' of an integer that exceeds 32 bits")
            return dataclasses.replace(x, kind=kind)
        if x.kind == kind:
            return x
        if x.literal is not None and math.isfinite(x.literal) and abs(x.literal) < 2**31:
            return self.literal(kind, x.literal)
        if x.parameter and kind == "float":
            return self.emit(f"value({x.parameter}) : f32", kind, parameter=x.parameter)
        if kind == "bool":
            return self.compare("ne", x, self.literal(x.kind, 0))
        name = {("bool", "int"): "extui", ("bool", "float"): "uitofp", ("int", "float"): "sitofp"}
        types = f"{_TYPES[x.kind]} to {_TYPES[kind]}"
        code = f"arith.{name.get((x.kind, kind), 'fptosi')} {x.name} : {types}"
        return self.emit(code, kind, natural=(x.kind, kind) == ("bool", "int"))

    def promote(self, *values: Value, least: str = "int") -> list[Value]:
        kinds = {least} | {"int" if value.kind == "long" else value.kind for value in values}
        kind = max(kinds, key=list(_TYPES).index)
        return [self.cast(value, kind) for value in values]

    def real(self, name: str, *operands: Value | float) -> Value:
        values = [x if isinstance(x, Value) else self.literal("float", x) for x in operands]
        return self.op(name, *self.promote(*values, least="float"))

    def arithmetic(self, integer: str, real: str, a: Value, b: Value) -> Value:
        a, b = self.promote(a, b)
        if a.kind == "float":
            return self.op(f"arith.{real}", a, b)
        # Sums and products may wrap, so they are not known to stay natural.
        natural = {"minsi": a.natural and b.natural, "maxsi": a.natural or b.natural}
        return self.op(f"arith.{integer}", a, b, natural=natural.get(integer, False))

    def add(self, a: Value, b: Value) -> Value:
        if a.kind == b.kind == "bool":
            return self.bits("ori", a, b)
        return self.arithmetic("addi", "addf", a, b)

    def mul(self, a: Value, b: Value) -> Value:
        if a.kind == b.kind == "bool":
            return self.bits("andi", a, b)
        return self.arithmetic("muli", "mulf", a, b)

    def minimum(self, a: Value, b: Value) -> Value:
        if a.kind == b.kind == "bool":
            return self.bits("andi", a, b)
        return self.arithmetic("minsi", "minimumf", a, b)

    def maximum(self, a: Value, b: Value) -> Value:
        if a.kind == b.kind == "bool":
            return self.bits("ori", a, b)
        return self.arithmetic("maxsi", "maximumf", a, b)

    def sub(self, a: Value, b: Value) -> Value:
        return self.arithmetic("subi", "subf", a, b)

    def div(self, a: Value, b: Value) -> Value:
        # Scores are inexact already. Any other quotient may be rounded or compared.
        if a.from_score and b.parameter:
            return self.mul(a, self.emit(f"value(1.0 / {b.parameter}) : f32", "float"))
        return self.real("arith.divf", a, b)

    def divide(self, a: Value, b: Value, floor: bool) -> Value:
        a, b = self.promote(a, b)
        if a.kind == "float":
            return self.divmod(a, b, floor)[0] if floor else self.trunc(self.op("arith.divf", a, b))
        natural = a.natural and b.natural
        name = "arith.floordivsi" if floor and not natural else "arith.divsi"
        return self.op(name, a, b, natural=natural)

    def divmod(self, a: Value, b: Value, floor: bool) -> tuple[Value, Value]:
        """Of floats. A quotient may round to the next integer, which the exact rest shows."""
        quotient = self.trunc(self.op("arith.divf", a, b))
        none = self.compare("eq", quotient, self.literal("float", 0))
        rest = self.where(none, a, self.op("math.fma", self.neg(quotient), b, a))
        for like in (a, b) if floor else (a,):
            wrong = self.where(self.negative(like), self.positive(rest), self.negative(rest))
            one, back = self.literal("float", 1), self.literal("float", -1)
            step = self.where(self.bits("xori", self.negative(like), self.negative(b)), back, one)
            quotient = self.where(wrong, self.sub(quotient, step), quotient)
            rest = self.where(wrong, self.add(rest, self.mul(step, b)), rest)
        return quotient, rest

    def remainder(self, a: Value, b: Value, floor: bool) -> Value:
        a, b = self.promote(a, b)
        if a.kind == "float":
            return self.divmod(a, b, floor)[1]
        rest = self.op("arith.remsi", a, b, natural=a.natural)
        if not floor or (a.natural and b.natural):
            return rest
        wrong_sign = self.negative(rest)
        if not b.natural:
            wrong_sign = self.where(self.negative(b), self.positive(rest), wrong_sign)
        fixed = self.where(wrong_sign, self.add(rest, b), rest)
        return dataclasses.replace(fixed, natural=b.natural)

    def pow(self, base: Value, exponent: Value) -> Value:
        count = exponent.literal
        base, exponent = self.promote(base, exponent)
        if count is not None and 0 <= count <= 256 and count % 1 == 0:
            result = base if count else self.literal(base.kind, 1)
            for bit in f"{int(count):b}"[1:]:
                result = self.mul(result, result)
                result = self.mul(result, base) if bit == "1" else result
            return result
        if base.kind == "float":
            if base.literal == 2:
                return self.op("math.exp2", exponent)
            return self.op("math.powf", base, exponent)
        if base.literal != 2:
            _refuse("cannot trace 'pow' of integers, but for 2 ** x and x ** n: use a float base")
        power = self.bits("shli", self.literal("int", 1), exponent, least="int")
        return self.where(self.negative(exponent), self.literal("int", 0), power)

    def bits(self, name: str, a: Value, b: Value, least: str = "bool") -> Value:
        a, b = self.promote(a, b, least=least)
        if a.kind == "float":
            _refuse(f"cannot trace '{self._operation}' of a float")
        if a.kind == "bool" and (name, a.literal) in (("andi", True), ("ori", False)):
            return b
        return self.op(f"arith.{name}", a, b)

    def logic(self, name: str, a: Value, b: Value) -> Value:
        return self.bits(name, self.cast(a, "bool"), self.cast(b, "bool"))

    def invert(self, x: Value) -> Value:
        return self.bits("xori", x, self.literal("bool" if x.kind == "bool" else "int", -1))

    def compare(self, predicate: str, a: Value, b: Value) -> Value:
        a, b = self.promote(a, b)
        if a.kind == "float":
            code = f"cmpf {'u' if predicate == 'ne' else 'o'}{predicate}"
        else:
            code = f"cmpi {'' if predicate in ('eq', 'ne') else 's'}{predicate}"
        return self.emit(f"arith.{code}, {a.name}, {b.name} : {_TYPES[a.kind]}", "bool")

    def negative(self, x: Value) -> Value:
        return self.compare("lt", x, self.literal("int", 0))

    def positive(self, x: Value) -> Value:
        return self.compare("gt", x, self.literal("int", 0))

    def where(self, condition: Value, a: Value, b: Value) -> Value:
        if condition.kind != "bool":
            _refuse(f"cannot trace '{self._operation}': its condition must be a bool")
        a, b = self.promote(a, b, least="bool")
        return self.op("arith.select", condition, a, b, natural=a.natural and b.natural)

    def neg(self, x: Value) -> Value:
        if x.kind == "float":
            return self.op("arith.negf", x)
        return self.sub(self.literal("int", 0), x)

    def abs(self, x: Value) -> Value:
        (x,) = self.promote(x)
        return self.op("math.absf" if x.kind == "float" else "math.absi", x)

    def rounded(self, name: str, x: Value) -> Value:
        return self.op(name, x) if x.kind == "float" else x

    def trunc(self, x: Value) -> Value:
        up, down = self.rounded("math.ceil", x), self.rounded("math.floor", x)
        return self.where(self.negative(x), up, down)

    def round(self, x: Value) -> Value:
        """To the nearest, and to the even one from halfway."""
        if x.kind != "float":
            return x
        down, half = self.op("math.floor", x), self.literal("float", 0.5)
        rest = self.sub(x, down)
        halved = self.mul(down, half)
        odd = self.compare("ne", self.op("math.floor", halved), halved)
        up = self.where(self.compare("eq", rest, half), odd, self.compare("gt", rest, half))
        return self.add(down, up)

    def sigmoid(self, x: Value) -> Value:
        """From exp(-|x|), so that neither it nor its derivative overflows."""
        x = self.cast(x, "float")
        below = self.negative(x)
        small = self.op("math.exp", self.where(below, x, self.neg(x)))
        top = self.where(below, small, self.literal("float", 1))
        return self.real("arith.divf", top, self.real("arith.addf", small, 1))

    def log1p(self, x: Value) -> Value:
        return self.real("math.log", self.real("arith.addf", x, 1))

    def softplus(self, x: Value) -> Value:
        x = self.cast(x, "float")
        below = self.negative(x)
        rest = self.log1p(self.op("math.exp", self.where(below, x, self.neg(x))))
        return self.where(below, rest, self.add(x, rest))

    def gelu(self, x: Value) -> Value:
        erf = self.real("math.erf", self.real("arith.mulf", x, math.sqrt(0.5)))
        return self.mul(self.real("arith.mulf", x, 0.5), self.real("arith.addf", erf, 1))


def _with(method: Callable[..., Value], *first: Any, **last: Any) -> Callable[..., Value]:
    return lambda region, *operands: method(region, *first, *operands, **last)


_MATH = ("exp", "exp2", "log", "log2", "tanh", "sqrt", "rsqrt", "sin", "cos", "erf")
_UNARY: dict[str, Callable[..., Value]] = {
    **{name: _with(Region.real, f"math.{name}") for name in _MATH},
    **{name: _with(Region.rounded, f"math.{name}") for name in ("floor", "ceil")},
    **{kind: _with(Region.cast, kind=kind) for kind in _TYPES},
    "pos": lambda r, x: x,
    "neg": Region.neg,
    "abs": Region.abs,
    "trunc": Region.trunc,
    "round": Region.round,
    "sign": lambda r, x: r.cast(r.sub(r.positive(x), r.negative(x)), x.kind),
    "square": lambda r, x: r.mul(x, x),
    "reciprocal": _with(Region.real, "arith.divf", 1),
    "log10": lambda r, x: r.real("arith.mulf", r.real("math.log2", x), math.log10(2)),
    "log1p": Region.log1p,
    "expm1": lambda r, x: r.real("arith.subf", r.real("math.exp", x), 1),
    "relu": lambda r, x: r.maximum(x, r.literal("int", 0)),
    "sigmoid": Region.sigmoid,
    "silu": lambda r, x: r.mul(x, r.sigmoid(x)),
    "softplus": Region.softplus,
    "gelu": Region.gelu,
    "isnan": lambda r, x: r.compare("ne", x, x),
    "isinf": lambda r, x: r.compare("eq", r.abs(x), r.literal("float", math.inf)),
    "isfinite": lambda r, x: r.compare("lt", r.abs(x), r.literal("float", math.inf)),
    "bitwise_not": Region.invert,
    "logical_not": lambda r, x: r.invert(r.cast(x, "bool")),
}
_BINARY: dict[str, Callable[..., Value]] = {
    **{name: _with(Region.compare, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{f"bitwise_{name}": _with(Region.bits, f"{name}i") for name in ("and", "or", "xor")},
    **{f"logical_{name}": _with(Region.logic, f"{name}i") for name in ("and", "or", "xor")},
    "lshift": _with(Region.bits, "shli", least="int"),
    "rshift": _with(Region.bits, "shrsi", least="int"),
    "add": Region.add,
    "sub": Region.sub,
    "mul": Region.mul,
    "div": Region.div,
    "floor_divide": _with(Region.divide, floor=True),
    "trunc_divide": _with(Region.divide, floor=False),
    "remainder": _with(Region.remainder, floor=True),
    "fmod": _with(Region.remainder, floor=False),
    "minimum": Region.minimum,
    "maximum": Region.maximum,
}
_RULES: dict[str, Callable[..., Value]] = {
    **_UNARY,
    **_BINARY,
    "pow": Region.pow,
    "where": Region.where,
    "masked_fill": lambda r, x, mask, value: r.where(mask, r.cast(value, x.kind), x),
}

# What can be traced, with PyTorch's names of the operands. A clamp is recorded as its parts.
OPERANDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_UNARY, ("input",)),
    **dict.fromkeys(_BINARY, ("input", "other")),
    "pow": ("input", "exponent"),
    "where": ("condition", "input", "other"),
    "masked_fill": ("input", "mask", "value"),
    "clamp": ("input", "min", "max"),
}


@functools.lru_cache(256)
def kind_of_last(steps: tuple[Step, ...]) -> str:
    return Region(ProgramText()).lower(steps).kind


def region(text: ProgramText, steps: tuple[Step, ...], kind: str, heads: str | None = "H") -> str:
    """The arguments and body of a mask ("bool") or of a function of the score ("float")."""
    body = Region(text, heads)
    result = body.lower(steps)
    if kind == "bool" and result.kind != "bool":
        raise Error(f"a mask function must return a bool, but returns {result.kind}")
    result = body.cast(result, kind)
    lines = "".join(f"    {line}\n" for line in body.lines)
    arguments = f"{'%x, ' * (kind == 'float')}%batch, %head, %t, %s"
    return f"({arguments}) {{\n{lines}    yield {result.name} : {_TYPES[kind]}\n  }}"
