"""Programs that combine ops, against numpy."""

import numpy as np
import pytest
from command_line import program_text
from dense_attention import assert_close, attend, grid, list_repeats, random_qkv

OVER_KEYS = "\n%out, %lse = attend %q, %k, %v over(%keys)"


@pytest.fixture
def random():
    return np.random.default_rng(2)


def test_multiplicity_in_a_tree_of_lists(backend, random):
    inputs = random_qkv()
    _, _, t, s = grid(inputs)
    inputs["a"] = random.integers(-2, 77, (2, 37, 40), np.int32)
    inputs["b"] = random.integers(-2, 77, (2, 37, 2, 40), np.int32)
    program = program_text(
        """%first = indices %a
           %second = indices %b
           %past = causal
           %recent = window(5)
           %early = intersect %first, %past
           %keys = union %early, %recent, %second"""
        + OVER_KEYS,
        "%a: i32[B, S, K], %b: i32[B, S, G, K]",
        dims="K",
    )
    a = list_repeats(inputs["a"], 75)[:, None]
    b = list_repeats(inputs["b"], 75).transpose(0, 2, 1, 3).repeat(2, 1)
    listed = ((a > 0) & (s <= t)) | (b > 0)
    repeats = np.where((s <= t) & (t - s < 5), 1, listed * np.where(a > 0, a, b))
    assert_close(backend.run(program, inputs), attend(inputs, repeats))


def test_dilated_window_with_global_tokens_and_a_bias_table(backend, random):
    inputs = random_qkv(S=80)
    b, h, t, s = grid(inputs)
    inputs["global"] = np.array([3, 0], np.int32)
    inputs["bias"] = random.normal(size=(4, 16)).astype(np.float32)
    program = program_text(
        """%dilated = mask(%b, %h, %t, %s) {
             %distance = arith.subi %t, %s : i32
             %phase = arith.remsi %distance, %h : i32
             %zero = arith.constant 0 : i32
             %hit = arith.cmpi eq, %phase, %zero : i32
             yield %hit : i1
           }
           %recent = window(30)
           %local = intersect %dilated, %recent
           %start = prefix %global
           %keys = union %local, %start
           %out, %lse = attend %q, %k, %v over(%keys) score(%x, %b, %h, %t, %s) {
             %distance = arith.subi %t, %s : i32
             %far = arith.constant -1.5 : f32
             %shift = read %bias[%h, %distance] else %far : f32
             %y = arith.addf %x, %shift : f32
             yield %y : f32
           }""",
        "%global: i32[B], %bias: f32[H, 16]",
    )
    keep = ((t - s) % np.maximum(h, 1) == 0) & (s <= t) & (t - s < 30) | (s < inputs["global"][b])
    bias = np.where((s <= t) & (t - s < 16), inputs["bias"][h, (t - s) % 16], -1.5)
    assert_close(backend.run(program, inputs), attend(inputs, keep, score=lambda x: x + bias))


DROP_ODD_KEYS = program_text(
    """%out, %lse = attend %q, %k, %v score(%x, %b, %h, %t, %s) {
         %odd = arith.trunci %s : i32 to i1
         %never = arith.constant 0xFF800000 : f32
         %y = arith.select %odd, %never, %x : f32
         yield %y : f32
       }"""
)


def test_score_of_minus_infinity_drops_a_key(backend):
    inputs = random_qkv()
    expected = attend(inputs, grid(inputs)[3] % 2 == 0)
    if backend.name == "cpu":  # The interpreter does not even read its value.
        inputs["v"][:, 1::2] = np.nan
    assert_close(backend.run(DROP_ODD_KEYS, inputs), expected)


def test_merge_of_parts_with_empty_rows_and_a_sink(backend):
    inputs = random_qkv(S=80)
    _, _, t, s = grid(inputs)
    inputs["sinks"] = np.array([1, -np.inf, 0, 2], np.float32)
    program = program_text(
        """%past = causal
           %recent = window(4)
           %a, %a_lse = attend %q, %k, %v over(%past)
           %b, %b_lse = attend %q, %k, %v over(%recent) sinks(%sinks)
           %out, %lse = merge (%a, %a_lse), (%b, %b_lse)""",
        "%sinks: f32[H]",
    )
    expected = attend(inputs, (s <= t) * (1 + (t - s < 4)), sinks=inputs["sinks"])
    assert_close(backend.run(program, inputs), expected)


@pytest.mark.parametrize("fused", [True, False])
def test_merge_with_an_infinite_sink(backend, fused):
    """The sink takes all of the weight. A part that is returned keeps the merge from fusing."""
    inputs = random_qkv(S=5)
    inputs["sinks"] = np.full(4, np.inf, np.float32)
    program = program_text(
        """%a, %a_lse = attend %q, %k, %v sinks(%sinks)
           %b, %b_lse = attend %q, %k, %v
           %out, %lse = merge (%a, %a_lse), (%b, %b_lse)""",
        "%sinks: f32[H]",
    )
    outputs = backend.run(program if fused else program.replace("return", "return b = %b,"), inputs)
    np.testing.assert_array_equal(outputs["out"], 0)
    np.testing.assert_array_equal(outputs["lse"], np.inf)


@pytest.mark.parametrize("role", ["q", "k", "v"])
def test_attend_reads_an_attend(backend, role):
    inputs = random_qkv("f32", S=20, N=20, H=2, G=2, D=8)
    _, _, t, s = grid(inputs)
    operands = ", ".join("%first" if name == role else f"%{name}" for name in "qkv")
    program = program_text(
        f"""%past = causal
            %first, %unused = attend %q, %k, %v over(%past)
            %out, %lse = attend {operands}"""
    )
    expected = attend(inputs | {role: attend(inputs, s <= t)["out"]})
    assert_close(backend.run(program, inputs, "f32"), expected, "f32")


def test_outputs_of_different_lengths_are_all_checked(cpu, tmp_path):
    path = tmp_path / "two.mlir"
    path.write_text(
        program_text(
            """%out, %unused = attend %q, %k, %v
               %ignored, %lse = attend %k, %k, %v"""
        )
    )
    text = cpu.call(path, "--shape=B=2,S=3,N=5,H=2,G=1,D=4,Dv=4", "--check").stdout
    assert "6 of 6 rows: ok" in text
    assert "10 of 10 rows: ok" in text
