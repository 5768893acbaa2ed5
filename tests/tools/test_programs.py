"""Every built-in program against numpy, at lengths that are no multiple of a tile."""

import re

import numpy as np
import pytest
from command_line import call
from dense_attention import assert_close, attend, grid, list_repeats, random_qkv
from tensor_files import read, rounded
from test_models import MODELS

# Each takes q, k and v, and gives further inputs, parameters, and the arguments of `attend`.
PROGRAMS = {}


def builtin(describe):
    PROGRAMS[describe.__name__] = describe
    return describe


def random_lists(batch, queries, keys):
    return np.random.default_rng(1).integers(-3, keys + 3, (batch, queries, 70), np.int32)


@builtin
def causal(t, s):
    return {}, {"scale": 0.2}, {"repeats": s <= t, "scale": 0.2}


@builtin
def sliding_window(t, s):
    return {}, {"window": 19}, {"repeats": (s <= t) & (t - s < 19)}


@builtin
def documents(t, s):
    # The first document of the second sequence comes back.
    ids = np.stack([np.repeat([3, 4, 9], [40, 1, 34]), np.repeat([7, -2, 7], [45, 15, 15])])
    same = ids[:, None, -t.size :, None] == ids[:, None, None, :]
    return {"document_ids": ids.astype(np.int32)}, {}, {"repeats": same & (s <= t)}


@builtin
def block_sparse(t, s):
    table = np.random.default_rng(1).random((2, 6, 3, 4)) < 0.4
    keep = table.repeat(16, 2).repeat(24, 3)[..., : t.size, : s.size]
    return {"blocks": table}, {"block_q": 16, "block_k": 24}, {"repeats": keep}


@builtin
def sparse_gqa(t, s):
    lists = random_lists(2, t.size, s.size)
    return {"indices": lists}, {}, {"repeats": list_repeats(lists, s.size)[:, None]}


@builtin
def prefix_lm(t, s):
    return {}, {"prefix": 50}, {"repeats": (s <= t) | (s < 50)}


@builtin
def attention_sinks(t, s):
    sinks = np.array([-2, 0, 1, 3, 8, -np.inf], np.float32)
    return {"sinks": sinks}, {"window": 9}, {"repeats": (s <= t) & (t - s < 9), "sinks": sinks}


@builtin
def alibi(t, s):
    slopes = 2.0 ** -np.array([2, 4, 6, 8, 1, 3])[:, None, None]
    return {}, {}, {"repeats": s <= t, "score": lambda x: x - slopes * (t - s)}


@builtin
def softcap(t, s):
    return {}, {"cap": 2}, {"repeats": s <= t, "score": lambda x: 2 * np.tanh(x / 2)}


@builtin
def neighborhood_2d(t, s):
    def near(query, key, size):
        return abs(key - np.clip(query, 1, size - 2)) <= 1

    keep = near(t // 15, s // 15, 5) & near(t % 15, s % 15, 15)
    return {}, {"width": 15, "kernel": 3}, {"repeats": keep}


def compare(backend, name, dtype):
    inputs = random_qkv(dtype, H=6, G=2)
    further, parameters, meaning = PROGRAMS[name](*grid(inputs)[2:])
    outputs = backend.run(name, inputs | further, dtype, **parameters)
    assert_close(outputs, attend(inputs, **meaning), dtype)


def test_no_program_is_left_out():
    listed = {line.split()[0] for line in call("list").stdout.splitlines()}
    # tests/models has the losses, and tests/ort the forms of onnxruntime's operator.
    listed -= {"dynamic_sparse_attention", "dynamic_sparse_attention_local"}
    others = {name for name in listed if not name.endswith(("_indexer_loss", "_indexer_warmup"))}
    assert others == {*PROGRAMS, *MODELS, "sparse_mla", "index_scores", "top_k", "top_p"}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(backend, name):
    compare(backend, name, "bf16")


@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_other_types(cpu, name, dtype):
    compare(cpu, name, dtype)


def test_sparse_mla(backend):
    inputs = random_qkv(S=3, H=64, G=1, D=576)
    lists = random_lists(2, 3, 75)
    given = {"q": inputs["q"], "kv": inputs["k"][:, :, 0], "indices": lists}
    expected = attend(inputs | {"v": inputs["k"][..., :512]}, list_repeats(lists, 75)[:, None])
    assert_close(backend.run("sparse_mla", given), expected)


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
def test_interpreter_rounds_once(cpu, dtype):
    inputs = random_qkv(dtype, D=23, Dv=5)
    inputs["v"] = rounded(inputs["v"] * [1, 1e-3, 1e-5, 1e-7, 1e4], dtype)
    _, _, t, s = grid(inputs)
    expected = rounded(attend(inputs, s <= t)["out"], dtype)
    np.testing.assert_array_equal(cpu.run("causal", inputs, dtype)["out"], expected)


@pytest.mark.parametrize("name", [*PROGRAMS, "sparse_mla"])
def test_random_inputs_pass_the_check(cpu, name):
    text = cpu.call(name, "--shape", "B=2,S=33,N=150,H=4,D=24", "--check").stdout
    assert len(re.findall(r"^check (out|lse): .* 66 of 66 rows: ok$", text, re.MULTILINE)) == 2


def test_random_inputs_repeat(cpu, tmp_path):
    for name in "ab":
        cpu.call("sparse_gqa", "--shape=S=9,N=99,H=2,D=8,K=7", "--outputs", tmp_path / name)
    np.testing.assert_equal(read(tmp_path / "a"), read(tmp_path / "b"))


@pytest.mark.parametrize("name", ["sliding_window", "documents", "sparse_gqa"])
def test_cost_follows_the_kept_keys(cpu, name):
    # Looking at every pair of a million tokens would outlast the time limit of a command.
    length = 1_000_000
    v = np.ones((1, length, 1, 1))
    inputs = {"q": v, "k": v, "v": v}
    inputs["document_ids"] = np.arange(length, dtype=np.int32)[None] // 2
    inputs["indices"] = np.arange(length, dtype=np.int32)[None, ::-1, None]
    parameters = {"window": 2} if name == "sliding_window" else {}
    assert (cpu.run(name, inputs, **parameters)["out"] == 1).all()
