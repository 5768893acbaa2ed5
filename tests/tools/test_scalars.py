"""Each op of a scalar region, also on the operands for which C++ leaves it undefined.

One program tries them all: head h takes op h, and key s takes the operands a[s] and b[s].
"""

import itertools
import math
import operator

import numpy as np
import pytest
from command_line import program_text


def zeros(queries, keys, heads):
    kv = np.zeros((1, keys, 1, 8))
    return {"q": np.zeros((1, queries, heads, 8)), "k": kv, "v": kv}


def choose_by_head(definitions, result_type):
    """IR that leaves in %chosen the value of the definition that %h numbers."""
    lines = [f"%r{n} = {definition}" for n, definition in enumerate(definitions)]
    chosen = "%r0"
    for n in range(1, len(definitions)):
        target = "%chosen" if n == len(definitions) - 1 else f"%upto{n}"
        lines += [
            f"%n{n} = arith.constant {n} : i32",
            f"%is{n} = arith.cmpi eq, %h, %n{n} : i32",
            f"{target} = arith.select %is{n}, %r{n}, {chosen} : {result_type}",
        ]
        chosen = target
    return "\n".join(lines)


def truncated(a, b):
    return math.trunc(a / b) if b else 0


def unsigned(function):
    return lambda a, b: function(a % 2**32, b % 2**32)


INTEGER_OPS = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.divsi": truncated,
    "arith.divui": unsigned(truncated),
    "arith.remsi": lambda a, b: b and a - b * truncated(a, b),
    "arith.remui": unsigned(lambda a, b: b and a % b),
    "arith.floordivsi": lambda a, b: b and a // b,
    "arith.ceildivsi": lambda a, b: b and -(-a // b),
    "arith.minsi": min,
    "arith.minui": unsigned(min),
    "arith.maxsi": max,
    "arith.maxui": unsigned(max),
    "arith.shli": lambda a, b: a << b % 32,
    "arith.shrsi": lambda a, b: a >> b % 32,
    "arith.shrui": unsigned(lambda a, b: a >> b % 32),
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
}


def test_integer_ops(backend):
    ops = {f"{name} %x, %y : i32": function for name, function in INTEGER_OPS.items()}
    ops["math.absi %x : i32"] = lambda a, b: abs(a)
    ops["arith.extui %below : i1 to i32"] = unsigned(operator.lt)
    ops["arith.extsi %at_least : i1 to i32"] = lambda a, b: -(a >= b)
    ops["arith.trunci %high : i64 to i32"] = lambda a, b: a * (b % 2**32) >> 32
    ops["arith.fptosi %product : f32 to i32"] = lambda a, b: math.trunc(
        np.clip(float(np.float32(a) * np.float32(b)), -(2**31), 2**31 - 1)
    )
    pairs = list(itertools.product([0, 1, -1, 7, -7, 2, 33, 2**31 - 1, -(2**31)], repeat=2))
    program = program_text(
        f"""%keys = mask(%b, %h, %t, %s) {{
              %x = read %left[%s] : i32
              %y = read %right[%s] : i32
              %below = arith.cmpi ult, %x, %y : i32
              %at_least = arith.cmpi sge, %x, %y : i32
              %wide_x = arith.extsi %x : i32 to i64
              %wide_y = arith.extui %y : i32 to i64
              %wide = arith.muli %wide_x, %wide_y : i64
              %half = arith.constant 32 : i64
              %high = arith.shrsi %wide, %half : i64
              %real_x = arith.sitofp %x : i32 to f32
              %real_y = arith.sitofp %y : i32 to f32
              %product = arith.mulf %real_x, %real_y : f32
              {choose_by_head(ops, "i32")}
              %expected = read %results[%h, %s] : i32
              %same = arith.cmpi eq, %chosen, %expected : i32
              yield %same : i1
            }}
            %out, %lse = attend %q, %k, %v over(%keys)""",
        "%left: i32[N], %right: i32[N], %results: i32[H, N]",
    )
    inputs = zeros(1, len(pairs), len(ops))
    inputs["left"], inputs["right"] = np.array(pairs, np.int32).T
    results = [[function(a, b) % 2**32 for a, b in pairs] for function in ops.values()]
    inputs["results"] = np.array(results, np.uint32).view(np.int32)
    agreeing = np.rint(np.exp(backend.run(program, inputs, "f32")["lse"].ravel()))
    assert dict(zip(ops, agreeing, strict=True)) == dict.fromkeys(ops, len(pairs))


FLOAT_OPS = {
    "arith.addf %x, %y": operator.add,
    "arith.subf %x, %y": operator.sub,
    "arith.mulf %x, %y": operator.mul,
    "arith.divf %x, %y": operator.truediv,
    "arith.negf %x": lambda a, b: -a,
    "arith.maximumf %x, %y": max,
    "arith.minimumf %x, %y": min,
    "arith.maxnumf %nan, %y": lambda a, b: b,
    "arith.minnumf %x, %nan": lambda a, b: a,
    "arith.select %unordered, %x, %y": lambda a, b: a,
    "arith.select %less, %x, %y": min,
    "math.absf %y": lambda a, b: abs(b),
    "math.exp %y": lambda a, b: math.exp(b),
    "math.exp2 %y": lambda a, b: 2**b,
    "math.log %x": lambda a, b: math.log(a),
    "math.log2 %x": lambda a, b: math.log2(a),
    "math.tanh %y": lambda a, b: math.tanh(b),
    "math.sqrt %x": lambda a, b: a**0.5,
    "math.rsqrt %x": lambda a, b: a**-0.5,
    "math.floor %y": lambda a, b: math.floor(b),
    "math.ceil %y": lambda a, b: math.ceil(b),
    "math.sin %y": lambda a, b: math.sin(b),
    "math.cos %y": lambda a, b: math.cos(b),
    "math.erf %y": lambda a, b: math.erf(b),
    "math.powf %x, %y": operator.pow,
    "math.fma %x, %y, %x": lambda a, b: a * b + a,
}


def test_float_ops(backend):
    pairs = [(0.25, -2.5), (3.5, 0.75), (1.125, 2.25)]
    # A query reads one key, so that its log-sum-exp is that key's score.
    program = program_text(
        f"""%own = window(1)
            %out, %lse = attend %q, %k, %v over(%own) score(%score, %b, %h, %t, %s) {{
              %x = read %left[%s] : f32
              %y = read %right[%s] : f32
              %nan = arith.constant 0x7FC00000 : f32
              %poisoned = arith.maximumf %x, %nan : f32
              %unordered = arith.cmpf uno, %poisoned, %y : f32
              %less = arith.cmpf olt, %x, %y : f32
              {choose_by_head([f"{op} : f32" for op in FLOAT_OPS], "f32")}
              yield %chosen : f32
            }}""",
        "%left: f32[N], %right: f32[N]",
    )
    inputs = zeros(len(pairs), len(pairs), len(FLOAT_OPS))
    inputs["left"], inputs["right"] = np.array(pairs, np.float32).T
    lse = backend.run(program, inputs, "f32")["lse"][0]
    for head, (op, function) in enumerate(FLOAT_OPS.items()):
        expected = [function(a, b) for a, b in pairs]
        assert lse[:, head] == pytest.approx(expected, rel=1e-5, abs=1e-5), op


def test_floats_that_decide_round_as_f32(backend):
    # 10 * 0.1f is above 1 in f64, and 1 in f32.
    decide = """%tenth = arith.constant 0.1 : f32
                %one = arith.constant 1.0 : f32
                %real = arith.sitofp %s : i32 to f32
                %scaled = arith.mulf %real, %tenth : f32
                %near = arith.cmpf ole, %scaled, %one : f32"""
    program = program_text(
        f"""%keys = mask(%b, %h, %t, %s) {{
              {decide}
              yield %near : i1
            }}
            %out, %lse = attend %q, %k, %v over(%keys) score(%x, %b, %h, %t, %s) {{
              {decide}
              %y = arith.select %near, %x, %one : f32
              yield %y : f32
            }}"""
    )
    assert backend.run(program, zeros(1, 20, 1), "f32")["lse"].item() == pytest.approx(np.log(11))
