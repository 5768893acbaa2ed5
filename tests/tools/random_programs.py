"""Seeded, valid programs over the whole pattern algebra and every scalar op, with their inputs."""

import random
from collections.abc import Callable

import numpy as np

INTEGER_OPS = (
    *("addi", "subi", "muli", "divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi"),
    *("minsi", "minui", "maxsi", "maxui", "shli", "shrsi", "shrui", "andi", "ori", "xori"),
)
FLOAT_OPS = ("addf", "subf", "mulf", "maximumf", "minimumf", "maxnumf", "minnumf")
INTEGER_TESTS = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_TESTS = (
    *("oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno"),
)
SMALL = (1, 2, 3, 5, 7, 16, 31, 50, 64, 100, 128, 200)
EXTREME = (0, -1, -3, -64, 32, 33, 2**24, 2**30, 2**31 - 1, -(2**31))

Sizes = dict[str, int]
Filler = Callable[[np.random.Generator, tuple[int, ...], Sizes], np.ndarray]


def normal(rng: np.random.Generator, shape: tuple[int, ...], _: Sizes) -> np.ndarray:
    return rng.standard_normal(shape)


def normal_f32(rng: np.random.Generator, shape: tuple[int, ...], _: Sizes) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def runs(rng: np.random.Generator, shape: tuple[int, ...], _: Sizes) -> np.ndarray:
    """Constant for long stretches, so that whole tiles agree, but in no order."""
    changes = rng.random(shape) < rng.choice([0.005, 0.02, 0.5])
    return (np.cumsum(changes, -1) * 5 % 7 - 1).astype(np.int32)


def flags(rng: np.random.Generator, shape: tuple[int, ...], _: Sizes) -> np.ndarray:
    return np.asarray(rng.random(shape) < rng.choice([0.02, 0.5, 0.98]))


def up_to(dimension: str) -> Filler:
    """From 0 to a dimension, and a little beyond both ends."""
    return lambda rng, shape, sizes: rng.integers(-3, sizes[dimension] + 4, shape, np.int32)


class Region:
    """Each method emits an expression of at most `depth` levels, and gives its SSA name."""

    def __init__(self, program: "Program") -> None:
        self.program, self.rng = program, program.rng
        self.lines: list[str] = []
        self.variables = ["%t", "%s"] * 3 + self.rng.choice([[], ["%batch"], ["%head"]])

    def emit(self, text: str) -> str:
        name = self.program.fresh("%e")
        self.lines.append(f"    {name} = {text}")
        return name

    def close(self, result: str, type_: str) -> str:
        return "{\n" + "\n".join(self.lines) + f"\n    yield {result} : {type_}\n  }}"

    def constant(self, number: float, type_: str = "f32") -> str:
        return self.emit(f"arith.constant {number} : {type_}")

    def number(self) -> str:
        number = self.rng.choice(SMALL if self.rng.random() < 0.75 else EXTREME)
        if self.rng.random() < 0.6:
            return self.constant(number, "i32")
        name = self.program.fresh("p")
        self.program.parameters.append(f"{name}: int = {number}")
        return self.emit(f"value({name}) : i32")

    def read(self, type_: str, filler: Filler, other: Callable[[int], str], depth: int) -> str:
        axes = self.rng.choice([["N"], ["N"], ["B", "N"], ["40"], ["9", "30"]])
        stored = {"i1": "bool", "i32": "i32", "f32": "f32"}[type_]
        table = self.program.add_input(stored, axes, filler)
        indices = ["%batch" if axis == "B" else self.integer(depth) for axis in axes]
        guard = f" if {self.truth(depth)}" if self.rng.random() < 0.2 else ""
        default = f" else {other(depth)}" if self.rng.random() < 0.3 else ""
        return self.emit(f"read {table}[{', '.join(indices)}]{guard}{default} : {type_}")

    def select(self, arm: Callable[[int], str], type_: str, depth: int) -> str:
        return self.emit(f"arith.select {self.truth(depth)}, {arm(depth)}, {arm(depth)} : {type_}")

    def integer(self, depth: int) -> str:
        if depth <= 0:
            return self.rng.choice(self.variables)
        depth -= self.rng.randint(1, 2)
        match self.rng.randrange(16):
            case 0 | 1:
                return self.emit(f"arith.subi {self.integer(depth)}, {self.integer(depth)} : i32")
            case 2 | 3:
                return self.read("i32", runs, self.integer, depth)
            case 4:
                return self.select(self.integer, "i32", depth)
            case 5:
                return self.emit(f"math.absi {self.integer(depth)} : i32")
            case 6:
                return self.emit(f"arith.ext{self.sign()}i {self.truth(depth)} : i1 to i32")
            case 7:
                return self.emit(f"arith.trunci {self.wide(depth + 1)} : i64 to i32")
            case 8:
                return self.emit(f"arith.fptosi {self.exact_real(depth)} : f32 to i32")
        operands = [self.integer(depth), self.operand(depth)]
        if self.rng.random() < 0.15:
            operands.reverse()
        return self.emit(f"arith.{self.rng.choice(INTEGER_OPS)} {', '.join(operands)} : i32")

    def operand(self, depth: int) -> str:
        return self.number() if self.rng.random() < 0.6 else self.integer(depth)

    def sign(self) -> str:
        return self.rng.choice("su")

    def wide(self, depth: int) -> str:
        if depth <= 0:
            return self.emit(f"arith.ext{self.sign()}i {self.integer(0)} : i32 to i64")
        right = self.emit(f"arith.ext{self.sign()}i {self.operand(depth - 1)} : i32 to i64")
        op = self.rng.choice(INTEGER_OPS)
        return self.emit(f"arith.{op} {self.wide(depth - 1)}, {right} : i64")

    def exact_real(self, depth: int) -> str:
        """Rounds alike on every device, so a comparison may depend on it. May be NaN."""
        if depth <= 0:
            return self.emit(f"arith.sitofp {self.operand(0)} : i32 to f32")
        inner = self.exact_real(depth - 1)
        if self.rng.random() < 0.4:
            op = self.rng.choice(
                ["math.absf", "math.floor", "math.ceil", "math.sqrt", "arith.negf"]
            )
            return self.emit(f"{op} {inner} : f32")
        op = self.rng.choice((*FLOAT_OPS, "divf"))
        return self.emit(f"arith.{op} {inner}, {self.exact_real(0)} : f32")

    def truth(self, depth: int) -> str:
        depth -= 1
        match self.rng.randrange(12) if depth >= 0 else None:
            case 0 | 1 | 2:
                op = self.rng.choice(["andi", "ori", "xori", "cmpi eq,", "cmpi ult,"])
                return self.emit(f"arith.{op} {self.truth(depth)}, {self.truth(depth)} : i1")
            case 3:
                return self.read("i1", flags, self.truth, depth)
            case 4:
                test = self.rng.choice(FLOAT_TESTS)
                left, right = self.exact_real(depth), self.exact_real(0)
                return self.emit(f"arith.cmpf {test}, {left}, {right} : f32")
            case 5:
                return self.select(self.truth, "i1", depth - 1)
            case 6:
                return self.emit(f"arith.trunci {self.integer(depth)} : i32 to i1")
        test = self.rng.choice(INTEGER_TESTS)
        return self.emit(f"arith.cmpi {test}, {self.integer(depth)}, {self.operand(depth)} : i32")

    def score(self, depth: int) -> str:
        """Finite, of modest size, and well conditioned."""
        if depth <= 0:
            return "%x"
        depth -= 1
        match self.rng.randrange(7):
            case 0:
                return self.select(self.score, "f32", depth)
            case 1:
                op = self.rng.choice(["tanh", "sin", "cos", "erf", "absf"])
                return self.emit(f"math.{op} {self.score(depth)} : f32")
            case 2:
                bounded = self.emit(f"math.tanh {self.score(depth)} : f32")
                positive = self.emit(f"math.{self.rng.choice(['exp', 'exp2'])} {bounded} : f32")
                op = self.rng.choice(["log", "log2", "sqrt", "rsqrt", f"powf {positive},"])
                operand = bounded if op.startswith("powf") else positive
                return self.emit(f"math.{op} {operand} : f32")
            case 3:
                bit = self.emit(f"arith.uitofp {self.truth(depth)} : i1 to f32")
                return self.emit(f"math.fma {bit}, {self.constant(1.5)}, {self.score(depth)} : f32")
        bias = self.read("f32", normal_f32, self.score, depth)
        return self.emit(f"arith.{self.rng.choice(FLOAT_OPS)} {self.score(depth)}, {bias} : f32")


class Program:
    """`text` serves any lengths; `inputs` draws some."""

    def __init__(self, seed: int) -> None:
        self.rng = rng = random.Random(seed)
        self.names = 0
        self.declared: list[tuple[str, str, list[str], Filler]] = []
        self.parameters: list[str] = []
        self.lines: list[str] = []
        self.dtype = rng.choice(["bf16", "bf16", "f16", "f16", "f32"])
        self.latent = rng.random() < 0.3
        self.lists = rng.random() < (0.7 if self.latent else 0.3)
        self.heads = rng.choice([1, 2, 3, 4, 6] + [16, 24, 66, 130] * self.lists)
        if self.latent:
            depth, self.values = rng.choice(
                [(128, 128), (192, 128), (136, 128), (320, 256), (384, 384), (576, 512), (72, 40)]
            )
            self.keys = [self.add_input("float", ["B", "N", str(depth)], normal)] * 2
        else:
            depth = rng.choice([8, 16, 37, 40, 64, 64, 80, 128, 200, 256, 1000])
            self.values = rng.choice([depth, depth, 8, 21, 72, 264])
            groups = self.divisor()
            self.keys = [
                self.add_input("float", ["B", "N", groups, str(size)], normal)
                for size in (depth, self.values)
            ]
        self.depth = depth
        self.query = self.add_input("float", ["B", "S", str(self.heads), str(depth)], normal)
        self.text = self.write()

    def fresh(self, prefix: str) -> str:
        self.names += 1
        return f"{prefix}{self.names}"

    def add_input(self, type_: str, axes: list[str], filler: Filler) -> str:
        name = self.fresh("%in")
        self.declared.append((name, type_, axes, filler))
        return name

    def divisor(self) -> str:
        return str(self.rng.choice([n for n in range(1, 7) if self.heads % n == 0]))

    def head_axis(self) -> list[str]:
        return [self.divisor()] if self.rng.random() < 0.4 else []

    def leaf(self) -> str:
        rng = self.rng
        if self.lists and rng.random() < 0.5:
            rows = ["B", "S", *self.head_axis()]
            text = f"indices {self.add_input('i32', [*rows, 'K'], up_to('N'))}"
            if rng.random() < 0.5:
                text += f" counts({self.add_input('i32', rows, up_to('K'))})"
            return text
        match rng.randrange(10):
            case 0:
                return "causal"
            case 1:
                return f"window({rng.choice([*SMALL, 2**40])})"
            case 2:
                return f"prefix({rng.choice([0, *SMALL])})"
            case 3:
                return f"prefix {self.add_input('i32', ['B'], up_to('N'))}"
            case 4:
                return f"documents {self.add_input('i32', ['B', 'N'], runs)}"
            case 5:
                rows, columns = rng.choice(SMALL), rng.choice(SMALL)
                axes = ["B", *self.head_axis(), f"ceildiv(S, {rows})", f"ceildiv(N, {columns})"]
                return f"blocks {self.add_input('bool', axes, flags)} size({rows}, {columns})"
        region = Region(self)
        return "mask(%batch, %head, %t, %s) " + region.close(region.truth(rng.randint(2, 4)), "i1")

    def pattern(self, depth: int) -> str:
        if depth > 0 and self.rng.random() < 0.55:
            op = self.rng.choice(["union", "intersect"])
            text = f"{op} {self.pattern(depth - 1)}, {self.pattern(depth - 1)}"
        else:
            text = self.leaf()
        name = self.fresh("%keys")
        self.lines.append(f"  {name} = {text}")
        return name

    def results_of(self, text: str) -> str:
        results = f"{self.fresh('%out')}, {self.fresh('%lse')}"
        self.lines.append(f"  {results} = {text}")
        return results

    def attend(self, query: str, depth: int) -> str:
        rng = self.rng
        text = f"attend {query}, {', '.join(self.keys)}"
        if rng.random() < 0.95:
            text += f" over({self.pattern(depth)})"
        if rng.random() < 0.25:
            type_, filler = rng.choice([("f32", normal_f32), ("float", normal)])
            text += f" sinks({self.add_input(type_, [str(self.heads)], filler)})"
        if rng.random() < 0.2:
            text += f" scale({rng.choice(['0', '-0.03', '0.05'])})"
        if self.latent:
            text += f" value_dim({self.values})"
        if rng.random() < 0.3:
            region = Region(self)
            score = region.score(2)
            if rng.random() < 0.3:
                dropped = region.emit("arith.constant 0xFF800000 : f32")
                score = region.emit(f"arith.select {region.truth(2)}, {score}, {dropped} : f32")
            text += " score(%x, %batch, %head, %t, %s) " + region.close(score, "f32")
        return self.results_of(text)

    def write(self) -> str:
        form = self.rng.randrange(8)
        results = self.attend(self.query, 2)
        if form == 0:
            results = self.results_of(f"merge ({results}), ({self.attend(self.query, 0)})")
        elif form == 1 and self.values == self.depth:
            results = self.attend(results.split(", ")[0], 0)
        out, lse = results.split(", ")
        returned = self.rng.choice([f"out = {out}, lse = {lse}"] * 6 + [f"out = {out}"])
        inputs = (f"{name}: {type_}[{', '.join(axes)}]" for name, type_, axes, _ in self.declared)
        lists = any("K" in axes for _, _, axes, _ in self.declared)
        return "\n".join(
            [
                "sparse_attn.program @random version 1",
                f"    dims(B, S, N{', K' * lists})",
                f"    params({', '.join(self.parameters)})" * bool(self.parameters),
                f"    inputs({', '.join(inputs)}) {{",
                *self.lines,
                f"  return {returned}",
                "}\n",
            ]
        )

    def inputs(self) -> dict[str, np.ndarray]:
        rng = self.rng
        gathers = self.lists or self.latent or self.depth > 256
        sizes = {
            "B": rng.choice([1, 1, 2]),
            "S": rng.choice([1, 3, 4] if gathers else [1, 64, 129, 200]),
            "N": rng.choice([0, 1, 2, 128, 190, 257, 333, 333, 400, 400]),
            "K": rng.choice([0, 1, 31, 64, 70, 200]),
        }

        def extent(axis: str) -> int:
            if axis.startswith("ceildiv"):
                return -(-sizes[axis[8]] // int(axis[10:-1]))
            return sizes[axis] if axis in sizes else int(axis)

        numbers = np.random.default_rng(rng.getrandbits(32))
        return {
            name[1:]: filler(numbers, tuple(map(extent, axes)), sizes)
            for name, _, axes, filler in self.declared
        }

    def upstream(self, inputs: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The gradients of the outputs for these inputs."""
        numbers = np.random.default_rng(self.rng.getrandbits(32))
        rows = inputs[self.query[1:]].shape[:3]
        gradients = {"d_out": normal(numbers, (*rows, self.values), {})}
        if "lse = %" in self.text:
            gradients["d_lse"] = normal_f32(numbers, rows, {})
        return gradients
