"""What the operator computes."""

import subprocess
from dataclasses import replace

import numpy as np
import operator_model
import pytest
from nodes import TYPES, VECTORS, integers, node_of, random_node, rows_of
from safetensors.numpy import load_file, save_file
from sessions import BIN

TOLERANCES = {
    np.dtype(TYPES[name]): x for name, x in (("bf16", 5e-3), ("f16", 1e-3), ("f32", 1e-5))
}
CASES = {
    "few-plain": ("f16", 4, 2, 64, "", {}),
    "few-qsa": ("bf16", 6, 2, 64, "packed norm half_split", {}),
    "few-csa": ("bf16", 4, 1, 64, "local norm interleaved ids sink", {}),
    "odd": ("f32", 3, 3, 19, "packed local own_value norm half_split smooth", {}),
    "odd-16-bit": ("f16", 6, 3, 13, "packed norm interleaved sink smooth", {}),
    "no-past": ("bf16", 4, 2, 32, "no_past half_split ids", {"tokens": 37}),
    "no-past-local": ("f16", 2, 1, 32, "no_past local own_value", {"tokens": 37}),
    "empty-lists": ("f32", 2, 2, 8, "local sink", {"width": 0}),
    "qwen-decode": (
        *("bf16", 24, 2, 256, "norm half_split"),
        {"batch": 2, "tokens": 1, "room": 1500, "width": 1100},
    ),
    "deepseek": (
        *("bf16", 64, 1, 512, "local interleaved sink"),
        {"batch": 2, "tokens": 2, "room": 200, "width": 300},
    ),
    "widest": ("f16", 2, 1, 1024, "norm", {"batch": 2, "tokens": 2}),
}


def case(name):
    *described, sizes = CASES[name]
    return random_node(list(CASES).index(name), *described, **sizes)


def assert_agrees(outputs, expected):
    for name, got in outputs.items():
        wanted, wide = expected[name], got.astype(np.float64)
        assert np.array_equal(np.isnan(wide), np.isnan(wanted)), name
        error, norm = (np.linalg.norm(np.nan_to_num(x)) for x in (wide - wanted, wanted))
        assert error <= TOLERANCES[got.dtype] * (norm or 1), name


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, "f16") for name in VECTORS), ("fp32_and_bf16", "f32"), ("fp32_and_bf16", "bf16")],
)
def test_vector(provider, name, dtype):
    vector = VECTORS[name]
    node = node_of(vector, TYPES[dtype])
    new = slice(vector["len"] - len(vector["q"]), vector["len"])
    expected = {"output": rows_of(vector, "out", vector.get("N", 1))}
    for kind, rows in (("key", "k_out" if "k_out" in vector else "k"), ("value", "v")):
        empty = np.zeros(node.output_shapes()["present_key"])
        expected[f"present_{kind}"] = node.inputs.get(f"past_{kind}", empty).astype(float)
        expected[f"present_{kind}"][0, 0, new] = rows_of(vector, rows)[0]

    modelled = operator_model.compute(node)
    strict = not vector.get("lenient_only")
    outputs = provider.run(node, strict, shared=name == "shared_past_present_buffer")
    for output, wanted in expected.items():
        np.testing.assert_allclose(outputs[output].astype(float), wanted, rtol=0, atol=0.005)
        np.testing.assert_allclose(modelled[output], wanted, rtol=0, atol=0.005)


@pytest.mark.parametrize("name", CASES)
def test_random_case(provider, name):
    node = case(name)
    expected = operator_model.compute(node)
    assert_agrees(provider.run(node, strict=True), expected)
    if "past_key" in node.inputs:
        assert_agrees(provider.run(node, shared=True), expected)


@pytest.mark.parametrize("wired", [(), ("present_key",), ("present_value",)])
def test_presents_are_optional(provider, wired):
    node = replace(case("few-qsa"), outputs=("output", *wired))
    assert_agrees(provider.run(node), operator_model.compute(node))


@pytest.mark.parametrize("name", ["few-plain", "few-qsa", "few-csa"])
def test_bad_lists_and_positions_are_skipped(provider, name):
    node = case(name)
    indices, counts = node.inputs["selected_indices"], node.inputs["selected_counts"]
    indices[0, :4] = [-5, 2**31 - 1, 70, -(2**31)]
    indices[1, 1] = indices[1, 0]
    indices[2, 0] = 69
    indices[5] = 3
    counts[3:5] = [-1, 2**31 - 1]
    if "position_ids" in node.inputs:
        node.inputs["position_ids"][0, :3] = [-1, 70, 2**32 + 1]
    elif "cos_cache" in node.inputs:
        node = node.but(**{name: node.inputs[name][:67] for name in ("cos_cache", "sin_cache")})
    assert_agrees(provider.run(node), operator_model.compute(node))


@pytest.mark.parametrize("name", ["few-plain", "few-csa"])
@pytest.mark.parametrize("last", [-(2**31), -1, 3, 70, 2**31 - 1])
def test_a_bad_length_leaves_its_cache_alone(provider, name, last):
    node = case(name)
    node.inputs["seqlens_k"][2] = last
    expected = operator_model.compute(node)
    assert_agrees(provider.run(node, shared=True), expected)


def test_one_session_decodes_as_it_prefills(provider):
    whole = random_node(1, "bf16", 6, 2, 64, "packed norm half_split", batch=2, tokens=12, room=12)
    expected = operator_model.compute(whole)
    by_token = {
        name: whole.inputs[name].reshape(2, 12, *whole.inputs[name].shape[1:])
        for name in ("selected_indices", "selected_counts")
    }
    open_shapes = {"query": [2, "S", 640], "selected_indices": ["R", 20], "selected_counts": ["R"]}
    session = provider.session(replace(whole, declared=open_shapes))
    outputs = []
    for first, end in [(0, 7), *((token, token + 1) for token in range(7, 12))]:
        step = whole.but(
            query=whole.inputs["query"][:, first:end].copy(),
            seqlens_k=integers([end - 1] * 2),
            total_sequence_length=integers(end),
            **{name: np.concatenate(x[:, first:end]) for name, x in by_token.items()},
        )
        outputs.append(provider.run(step, shared=True, session=session)["output"])
    found = {"output": np.concatenate(outputs, 1), "present_key": whole.inputs["past_key"]}
    assert_agrees(found, expected)


@pytest.mark.parametrize(
    ("program", "options"),
    [
        ("dynamic_sparse_attention", "norm half_split"),
        ("dynamic_sparse_attention_local", "local interleaved sink"),
    ],
)
def test_built_in_program_is_the_operator(program, options, tmp_path):
    node = random_node(2, "f32", 4, 2, 32, options)
    given = node.inputs
    by_row = {"k_cache": "past_key", "v_cache": "past_value", "auxiliary_k": "auxiliary_key"}
    renamed = {"cos": "cos_cache", "sin": "sin_cache", "sinks": "head_sink"}
    renamed |= {"q_norm": "q_norm_weight", "k_norm": "k_norm_weight", "seqlens_k": "seqlens_k"}
    inputs = dict(
        zip("qkv", (x.astype("f") for x in operator_model.split_heads(node)), strict=True)
    )
    inputs |= {new: given[old].swapaxes(1, 2) for new, old in by_row.items() if old in given}
    inputs |= {new: given[old] for new, old in renamed.items() if old in given}
    inputs["indices"] = given["selected_indices"].reshape(3, 5, -1)
    inputs["counts"] = given["selected_counts"].reshape(3, 5)
    save_file({name: np.ascontiguousarray(x) for name, x in inputs.items()}, tmp_path / "in")

    parameters = "rotary_offset=8," + ("window=9" if "local" in options else "eps=0.125")
    files = ["--inputs", tmp_path / "in", "--outputs", tmp_path / "out"]
    command = [BIN / "sparse-attn", "run", program, "--device=cpu", "--param", parameters, *files]
    subprocess.run(command, check=True, capture_output=True)
    found = load_file(tmp_path / "out")["out"].reshape(3, 5, -1)
    assert_agrees({"output": found}, operator_model.compute(node))
