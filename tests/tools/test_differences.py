"""The interpreter's gradients, which judge all kernels, agree with finite differences."""

from pathlib import Path

import numpy as np
import pytest
from command_line import program_text
from differences import assert_gradients, random_inputs

PROGRAMS = Path(__file__).parents[2] / "programs"
SIZES = {"B": 2, "S": 9, "N": 22, "H": 4, "G": 2, "D": 6, "Dv": 5, "K": 7}
SIZES |= {"Hi": 3, "Di": 4, "T": 22, "R": 2}
POOLED = "q kv sinks pool_kv pool_gate pool_bias pool_norm"

BUILT_IN = {
    "alibi": ("q k v", {}),
    "attention_sinks": ("q k v sinks", {}),
    "block_sparse": ("q k v", {"block_q": 4, "block_k": 5}),
    "causal": ("q k v", {"scale": -0.3}),
    "deepseek_v32": ("q kv", {"budget": 5, "value_dim": 4}),
    "deepseek_v4_csa": (POOLED, {"budget": 2, "pool": 3, "window": 4}),
    "deepseek_v4_hca": (POOLED, {"pool": 4, "window": 4}),
    "documents": ("q k v", {}),
    "glm5_next": ("q kv", {"budget": 6, "pool": 3}),
    "minimax_m3": ("q k v", {"block": 4, "blocks": 3}),
    "moba": ("q k v", {"block": 6, "blocks": 2}),
    "neighborhood_2d": ("q k v", {"width": 5, "kernel": 3}),
    "nsa": ("q k v pooled_gate selected_gate window_gate", {"block": 4, "blocks": 4, "window": 5}),
    "prefix_lm": ("q k v", {"prefix": 17}),
    "qwen4_exp": ("q k v gate", {"budget": 6, "pool": 3}),
    "sliding_window": ("q k v", {"window": 5}),
    "softcap": ("q k v", {"cap": 1.5}),
    "sparse_gqa": ("q k v", {}),
    "sparse_mla": ("q kv", {"value_dim": 4}),
    "top_p_attention": ("q k v", {"p": 0.7, "budget": 8}),
}


def test_every_attention_program_is_listed():
    texts = {path.stem: path.read_text() for path in PROGRAMS.glob("*.mlir")}
    # A program that appends to a cache has no backward.
    found = {name for name, text in texts.items() if "out = " in text and "= append" not in text}
    assert found == set(BUILT_IN)


@pytest.mark.parametrize("name", BUILT_IN)
def test_built_in(cpu, name):
    expected, parameters = BUILT_IN[name]
    inputs = random_inputs((PROGRAMS / f"{name}.mlir").read_text(), SIZES | parameters)
    assert_gradients(cpu, name, inputs, expected.split(), ("out", "lse"), **parameters)


def check(cpu, body, expected, inputs="", upstream=("out", "lse"), **options):
    program = program_text(body, inputs)
    assert_gradients(
        cpu, program, random_inputs(program, SIZES), expected.split(), upstream, **options
    )


def scored(*lines):
    """Attention whose score is the last line's result. %b is an element of a table."""
    body = "\n".join(f"%{number} = {line}" for number, line in enumerate(lines))
    return f"""%out, %lse = attend %q, %k, %v score(%x, %batch, %head, %t, %s) {{
                 %b = read %table[%head, %s] : f32
                 {body}
                 yield %{len(lines) - 1} : f32
               }}"""


def test_smooth_scalar_ops(cpu):
    body = scored(
        *("math.tanh %x : f32", "math.sin %b : f32", "arith.mulf %0, %1 : f32"),
        *("math.exp %2 : f32", "math.exp2 %0 : f32", "arith.addf %3, %4 : f32"),
        *("math.log %5 : f32", "math.log2 %5 : f32", "math.sqrt %5 : f32", "math.rsqrt %5 : f32"),
        *("math.powf %5, %1 : f32", "math.cos %x : f32", "math.erf %b : f32"),
        *("math.fma %6, %11, %7 : f32", "arith.divf %12, %8 : f32", "arith.subf %13, %14 : f32"),
        *("arith.negf %9 : f32", "math.fma %16, %10, %15 : f32"),
    )
    check(cpu, body, "q k v table", "%table: f32[H, N]")


def test_scalar_ops_with_corners(cpu):
    """Scores are 1 or -1 and entries of the table 0.5 or -1.5, so that no step crosses a corner."""
    program = program_text(
        scored(
            *("arith.maximumf %x, %b : f32", "arith.minimumf %x, %b : f32"),
            *("arith.maxnumf %b, %x : f32", "arith.minnumf %b, %x : f32", "math.absf %b : f32"),
            *("math.floor %b : f32", "math.ceil %b : f32", "arith.cmpf ogt, %x, %b : f32"),
            *("math.fma %0, %5, %1 : f32", "math.fma %2, %6, %3 : f32"),
            *("arith.select %7, %8, %9 : f32", "math.fma %4, %x, %10 : f32"),
        ),
        "%table: f32[H, N]",
    )
    inputs = random_inputs(program, SIZES | {"D": 1})
    inputs |= {name: np.where(inputs[name] > 0, 1.0, -1.0) for name in ("q", "k")}
    inputs["table"] = np.where(inputs["table"] > 0, 0.5, -1.5)
    assert_gradients(cpu, program, inputs, ["q", "k", "v", "table"], ("out", "lse"))


def test_the_side_not_taken_may_be_nan(cpu):
    body = scored(
        *("arith.subi %t, %s : i32", "arith.sitofp %0 : i32 to f32", "math.exp %b : f32"),
        *("arith.mulf %1, %2 : f32", "math.sqrt %3 : f32", "math.sin %4 : f32"),
        *("arith.mulf %5, %x : f32", "arith.cmpi sgt, %t, %s : i32"),
        *("arith.select %7, %6, %x : f32", "arith.cmpi ne, %t, %s : i32"),
        *("arith.constant 0xFF800000 : f32", "arith.select %9, %8, %10 : f32"),
    )
    check(cpu, body, "q k v table", "%table: f32[H, N]", step=2.0**-9)


def test_reads_out_of_range_guarded_and_repeated(cpu):
    body = scored(
        *("arith.subi %t, %s : i32", "arith.cmpi ne, %head, %batch : i32"),
        *("read %near[%0] if %1 else %b : f32", "read %near[%head] : f32"),
        "math.fma %3, %x, %2 : f32",
    )
    check(cpu, body, "q k v table near", "%table: f32[H, N], %near: float[5]")


def test_a_mask_of_ones_own(cpu):
    body = """%keys = mask(%batch, %head, %t, %s) {
                %visible = read %table[%head, %t, %s] : i1
                yield %visible : i1
              }
              %out, %lse = attend %q, %k, %v over(%keys) value_dim(3)"""
    check(cpu, body, "q k v", "%table: bool[H, 20, N]")


def test_computed_tables(cpu):
    """A pool of keys, and the log-sum-exp of another attend."""
    body = """%means = pool mean %extra stride(4)
              %first, %first_lse = attend %q, %extra, %extra
              %out, %lse = attend %q, %k, %v score(%x, %batch, %head, %t, %s) {
                %start = value(N - S) : i32
                %query = arith.subi %t, %start : i32
                %mean = read %means[%batch, %s, %head] : f32
                %total = read %first_lse[%batch, %query, %head] : f32
                %wave = math.sin %total : f32
                %y = math.fma %x, %wave, %mean : f32
                yield %y : f32
              }"""
    check(cpu, body, "q k v extra", "%extra: float[B, N, D]")


MERGED = """%past = causal lag(15)
            %near = window(3)
            %a, %a_lse = attend %q, %k, %v over(%past)
            %b, %b_lse = attend %q, %k, %v over(%near) sinks(%sinks) scale(0.2)
            %ab, %ab_lse = merge (%a, %a_lse), (%b, %b_lse)
            %out, %lse = merge (%ab, %ab_lse), (%part, %part_lse)"""
PARTS = "%sinks: float[H], %part: float[B, S, H, Dv], %part_lse: f32[B, S, H]"


@pytest.mark.parametrize("upstream", ["out lse", "lse", "out a_lse"])
def test_merges(cpu, upstream):
    program = program_text(MERGED, PARTS)
    if "a_lse" in upstream:
        program = program.replace("lse = %lse", "lse = %lse, a_lse = %a_lse")
    expected = "q k sinks part_lse" + " v part" * ("out" in upstream)
    assert_gradients(
        cpu, program, random_inputs(program, SIZES), expected.split(), upstream.split()
    )


def test_rotation_by_position_ids(cpu):
    body = """%turned = rope half_split %q cos(%cos) sin(%sin) positions(%positions)
              %out, %lse = attend %turned, %k, %v"""
    check(cpu, body, "q k v", "%positions: i32[B, S], %cos: f32[15, 2], %sin: f32[15, 2]")


def test_rows_before_between_and_after_attends(cpu):
    """Rotations keep their positions, whether their rows are queries, keys or pools."""
    body = """%q1 = rms_norm %q weight(1 + %weight) eps(0.01)
              %q2 = rope half_split %q1 cos(%cos) sin(%sin) channel(1) offset(2)
              %k1 = rope interleaved %k cos(%cos) sin(%sin) inverse
              %a, %a_lse = attend %q2, %k1, %k1
              %a1 = gate (%a, %logits)
              %a2 = rope half_split %a1 cos(%cos) sin(%sin)
              %k2 = pool mean %k1 stride(3) window(5)
              %k3 = rope half_split %k2 cos(%cos) sin(%sin)
              %v2 = pool softmax %v gate(%v) stride(3) window(4)
              %b, %lse = attend %a2, %k3, %v2
              %out = rms_norm %b eps(0.5)"""
    inputs = "%weight: float[D], %logits: f32[B, S, H], %cos: f32[30, 2], %sin: f32[30, 2]"
    check(cpu, body, "q k v weight logits", inputs, step=2.0**-8)


@pytest.mark.parametrize(
    ("declared", "clauses"),
    [
        ("float[B, N, G, D]", "max %x stride(2) window(6) split"),
        ("f32[B, S, N]", "max %x stride(3) window(4)"),
        ("f32[S, N]", "mean %x stride(4) window(6)"),
    ],
)
def test_pools(cpu, declared, clauses):
    dims = declared[declared.index("[") + 1 : -1]
    program = f"""sparse_attn.program @test version 1 dims({dims}) inputs(%x: {declared}) {{
                    %out = pool {clauses}
                    return out = %out
                  }}"""
    x = random_inputs(program, SIZES)["x"]
    # No step changes the order.
    apart = np.argsort(x, axis=None).reshape(x.shape) / 64
    assert_gradients(cpu, program, {"x": apart}, ["x"], step=2.0**-9)


def test_scores_that_are_returned_pooled_and_read_as_a_table(cpu):
    program = program_text(
        """%scores = score %q, %k weights(%w) scale(0.3) activation(%x, %batch, %head, %t, %entry) {
             %b = read %table[%head, %entry] : f32
             %sum = arith.addf %x, %b : f32
             %y = math.tanh %sum : f32
             yield %y : f32
           }
           %pooled = pool mean %scores stride(3)
           %out, %lse = attend %q, %k, %v score(%x, %batch, %head, %t, %s) {
             %b = read %scores[%batch, %head, %batch, %s] : f32
             %y = arith.addf %x, %b : f32
             yield %y : f32
           }""",
        "%w: f32[B, S, H], %table: f32[H, N]",
    ).replace("lse = %lse", "pooled = %pooled")
    expected = ["q", "k", "v", "w", "table"]
    assert_gradients(cpu, program, random_inputs(program, SIZES), expected, ("out", "pooled"))


def test_selections_that_are_shared_listed_and_bounded_by_a_result(cpu):
    body = """%a, %a_lse = attend %q, %k, %v
              %allowed = mask(%batch, %group, %t, %s) {
                %total = read %a_lse[%batch, %batch, %group] : f32
                %visible = arith.cmpf ord, %total, %total : f32
                yield %visible : i1
              }
              %best = top_k %scores k(5) among(%allowed)
              %unused = top_k %scores k(2)
              %none = top_k %scores k(0)
              %list, %counts = list %best
              %again = indices %list counts(%counts)
              %near = window(2)
              %keys = union %again, %near, %none
              %b, %b_lse = attend %q, %k, %v over(%keys)
              %c, %c_lse = attend %q, %k, %v over(%best) also(%k, %v over(%best))
              %out, %lse = merge (%a, %a_lse), (%b, %b_lse), (%c, %c_lse), (%c, %b_lse)"""
    check(cpu, body, "q k v", "%scores: f32[B, S, G, N]")


def test_returned_rows_that_others_read(cpu):
    """As inputs of the backward, pools would lose their stride."""
    program = program_text(
        """%pooled = pool mean %k stride(3)
           %rotated = rope interleaved %pooled cos(%cos) sin(%sin)
           %turned = rope interleaved %q cos(%cos) sin(%sin)
           %past = causal
           %mixed, %lse = attend %turned, %rotated, %pooled over(%past)
           %out = gate (%mixed, %lse)""",
        "%cos: f32[N, 2], %sin: f32[N, 2]",
    ).replace("lse = %lse", "rotated = %rotated, turned = %turned")
    upstream = ("out", "rotated", "turned")
    assert_gradients(cpu, program, random_inputs(program, SIZES), ["q", "k"], upstream)
