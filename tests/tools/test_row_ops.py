"""Pools, norms, rotations, gates and scores by themselves, against numpy."""

import dense_selection as dense
import numpy as np
import pytest
from dense_attention import TOLERANCE, assert_close, attend, grid, random_qkv
from dense_selection import normal, normal_f32
from tensor_files import rounded


def program(inputs, body, results="y = %y"):
    """Each input is declared with the shape that it has."""
    types = {"float64": "float", "float32": "f32", "int32": "i32"}
    declared = [f"%{name}: {types[x.dtype.name]}{list(x.shape)}" for name, x in inputs.items()]
    return f"""sparse_attn.program @test version 1 inputs({", ".join(declared)}) {{
{body}
  return {results}
}}"""


def expect(backend, inputs, body, expected, dtype="bf16"):
    actual = backend.run(program(inputs, body), inputs, dtype)["y"]
    assert actual.shape == expected.shape
    assert np.linalg.norm(actual - expected) <= TOLERANCE[dtype] * np.linalg.norm(expected)


def windows(x, stride, window, combine):
    """Along axis 1."""
    ends = range(stride, x.shape[1] + 1, stride)
    return np.stack([combine(x[:, max(end - window, 0) : end], 1) for end in ends], 1)


@pytest.mark.parametrize("kind", ["mean", "max"])
def test_overlapping_pools_of_keys(backend, kind):
    inputs = normal("bf16", x=(2, 23, 3, 24))
    expected = windows(inputs["x"], 3, 7, getattr(np, kind))
    expect(backend, inputs, f"%y = pool {kind} %x stride(3) window(7)", expected)


@pytest.mark.parametrize("kind", ["mean", "max"])
def test_pools_of_scores(backend, kind):
    inputs = normal_f32(x=(5, 75))
    expected = windows(inputs["x"], 4, 6, getattr(np, kind))
    expect(backend, inputs, f"%y = pool {kind} %x stride(4) window(6)", expected, "f32")


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_split_pool(backend, dtype):
    inputs = normal(dtype, x=(2, 23, 32), gate=(2, 23, 32)) | normal_f32(bias=(4, 32))
    body = "%y = pool softmax %x gate(%gate) bias(%bias) stride(4) window(8) split"
    expect(backend, inputs, body, dense.overlapping_pool(*inputs.values()), dtype)


def test_65538_pools(backend):
    inputs = normal("bf16", x=(1, 2 * 65538, 8), gate=(1, 2 * 65538, 8)) | normal_f32(bias=(2, 8))
    body = "%y = pool softmax %x gate(%gate) bias(%bias) stride(2)"
    actual = backend.run(program(inputs, body), inputs)["y"]
    np.testing.assert_allclose(actual, dense.gated_pool(*inputs.values()), 2.0**-7, 1e-5)


def test_pools_round_before_they_are_scored(backend):
    inputs = normal("bf16", q=(1, 3, 1, 16), k=(1, 40, 16))
    body = "%pooled = pool mean %k stride(4)\n%y = score %q, %pooled"
    pooled = rounded(dense.runs(inputs["k"], 4).mean(2), "bf16")
    expected = np.einsum("bshd,bpd->bsp", inputs["q"], pooled)
    np.testing.assert_allclose(backend.run(program(inputs, body), inputs)["y"], expected, atol=1e-5)


def test_norm(backend):
    inputs = normal("bf16", x=(2, 5, 3, 40), w=(40,))
    expected = dense.rms_norm(inputs["x"], 1 + inputs["w"], 0.25)
    expect(backend, inputs, "%y = rms_norm %x weight(1 + %w) eps(0.25)", expected)


@pytest.mark.parametrize("kind", ["interleaved", "half_split"])
def test_inverse_rotation_with_offsets(backend, kind):
    cos, sin = dense.rotary_tables(14, 8)
    inputs = normal("bf16", x=(2, 11, 3, 32)) | {"cos": cos, "sin": sin}
    body = f"%y = rope {kind} %x cos(%cos) sin(%sin) channel(8) offset(3) inverse"
    expected = dense.rope(inputs["x"], cos, -sin, np.arange(3, 14), kind == "interleaved", 8)
    expect(backend, inputs, body, expected)


def test_rows_outside_the_tables_stay_as_they_are(backend):
    cos, sin = dense.rotary_tables(6, 8)
    ids = np.array([[5, -1, 0, 6, 3, 3, 2**31 - 1, 1]], np.int32)
    inputs = normal("bf16", x=(1, 8, 3, 32)) | {"cos": cos, "sin": sin, "ids": ids}
    body = """%a = rope half_split %x cos(%cos) sin(%sin) positions(%ids)
              %y = rope half_split %a cos(%cos) sin(%sin) lenient"""
    expected = inputs["x"]
    for positions in ids[0], np.arange(8):
        inside = np.where((positions >= 0) & (positions < 6), positions, 0)
        expected = dense.rope(expected, cos, sin, inside, False, 0)
    expect(backend, inputs, body, expected)


def test_gates_for_heads_and_for_channels(backend):
    shape = (2, 5, 3, 16)
    inputs = normal("bf16", a=shape, b=shape, ga=shape) | normal_f32(gb=shape[:3])
    a, b, ga, gb = inputs.values()
    expected = a * dense.sigmoid(ga) + b * dense.sigmoid(gb)[..., None]
    expect(backend, inputs, "%y = gate (%a, %ga), (%b, %gb)", expected)


def test_scores_in_groups_with_an_activation(backend):
    inputs = normal("bf16", q=(2, 5, 8, 32), k=(2, 70, 2, 32)) | normal_f32(w=(2, 5, 8))
    body = """%y = score %q, %k weights(%w) groups(4) scale(0.5) activation(%x, %b, %h, %t, %p) {
                %distance = arith.subi %t, %p : i32
                %shift = arith.addi %distance, %h : i32
                %real = arith.sitofp %shift : i32 to f32
                %z = arith.addf %x, %real : f32
                yield %z : f32
              }"""
    _, t, h, p = np.ix_(range(2), range(65, 70), range(8), range(70))
    terms = 0.5 * np.einsum("bshd,bphd->bshp", inputs["q"], inputs["k"].repeat(4, 2)) + t - p + h
    expected = (terms * inputs["w"][..., None]).reshape(2, 5, 4, 2, 70).sum(3)
    expect(backend, inputs, body, expected)


EVERY_THIRD = """mask(%b, %h, %t, %s) {
  %three = arith.constant 3 : i32
  %zero = arith.constant 0 : i32
  %rest = arith.remsi %s, %three : i32
  %kept = arith.cmpi eq, %rest, %zero : i32
  yield %kept : i1
}"""
IDS = np.repeat([0, 1, 0, 2], [10, 31, 13, 21]).astype(np.int32)


@pytest.mark.parametrize(
    ("pattern", "keeps"),
    [
        ("causal lag(2)", lambda t, s: s <= t - 2),
        ("window(9)", lambda t, s: (s <= t) & (s > t - 9)),
        ("prefix(19)", lambda t, s: s < 19),
        ("tail(16) own", lambda t, s: (s <= t) & (s // 16 == t // 16)),
        ("documents %ids", lambda t, s: IDS[s] == IDS[t]),
        (EVERY_THIRD, lambda t, s: s % 3 == 0),
    ],
    ids=["lag", "window", "prefix", "tail", "documents", "mask"],
)
def test_a_pool_counts_as_its_last_token(backend, pattern, keeps):
    inputs = random_qkv()
    t = grid(inputs)[2]
    pooled = {name: rounded(dense.runs(inputs[name], 4).mean(2), "bf16") for name in "kv"}
    expected = attend(inputs | pooled, keeps(t, np.arange(3, 75, 4)))
    inputs["ids"] = np.stack([IDS, IDS])
    body = f"""%pk = pool mean %k stride(4)
               %pv = pool mean %v stride(4)
               %keys = {pattern}
               %out, %lse = attend %q, %pk, %pv over(%keys)"""
    assert_close(backend.run(program(inputs, body, "out = %out, lse = %lse"), inputs), expected)


def test_a_list_feeds_another_layer(backend):
    inputs = random_qkv() | normal_f32(scores=(2, 37, 2, 75))
    body = """%best = top_k %scores k(9)
              %indices, %counts = list %best
              %keys = indices %indices counts(%counts)
              %out, %lse = attend %q, %k, %v over(%keys)"""
    keep = dense.top_k(inputs["scores"], 9).repeat(2, 2).transpose(0, 2, 1, 3)
    outputs = backend.run(program(inputs, body, "out = %out, lse = %lse"), inputs)
    assert_close(outputs, attend(inputs, keep))
