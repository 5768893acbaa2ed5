"""Generated kernels agree with the interpreter on random programs, and on what those have found.

SPARSE_ATTN_TEST_SEEDS=100:600 tries other seeds, and more.
"""

import os
import re

import numpy as np
import pytest
import tensor_files
from command_line import Backend, program_text
from random_programs import Program

SEEDS = range(*map(int, os.environ.get("SPARSE_ATTN_TEST_SEEDS", "0:24").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_program(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSE_ATTN_SIM_TIMING", "random")
    program = Program(seed)
    source, inputs = tmp_path / "program.mlir", tmp_path / "in.safetensors"
    source.write_text(program.text)
    simulator = Backend("sm_80" if seed % 4 == 0 else "sm_90a", tmp_path)
    for _ in range(2):
        inputs.write_bytes(tensor_files.join(*tensor_files.pack(program.inputs(), program.dtype)))
        assert "check out" in simulator.call(source, "--inputs", inputs, "--check").stdout


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_random_backward(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSE_ATTN_SIM_TIMING", "random")
    program = Program(seed)
    source, path = tmp_path / "program.mlir", tmp_path / "in.safetensors"
    source.write_text(program.text)
    inputs = program.inputs()
    path.write_bytes(
        tensor_files.join(*tensor_files.pack(inputs | program.upstream(inputs), program.dtype))
    )
    simulator = Backend("sm_80" if seed % 4 == 0 else "sm_90a", tmp_path)
    options = ["--backward", "--check"] + ["--deterministic"] * (seed % 5 == 0)
    assert "check d_" in simulator.call(source, "--inputs", path, *options).stdout


@pytest.mark.parametrize("seed", SEEDS[1::4])
def test_random_program_with_views(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSE_ATTN_SIM_TIMING", "random")
    program, rng = Program(seed), np.random.default_rng(seed)
    source, path = tmp_path / "program.mlir", tmp_path / "in.safetensors"
    source.write_text(program.text)
    inputs, options = program.inputs(), []
    axes = dict(re.findall(r"%(\w+): \w+\[B, ([SN])[,\]]", program.text))
    for side, word, axis in (("query", "queries", "S"), ("key", "keys", "N")):
        own = [name for name in axes if axes[name] == axis]
        batch, longest = inputs[own[0]].shape[:2]
        lengths = rng.integers(0, longest + 1, batch, np.int32)
        layout = rng.choice(["ragged", "left_padded", "right_padded"])
        options.append(f"{word}={layout}")
        if layout != "ragged":
            inputs[f"{side}_lengths"] = lengths
            continue
        inputs[f"{side}_offsets"] = np.cumsum([0, *lengths], dtype=np.int32)
        inputs |= {name: np.concatenate(inputs[name]) for name in own}
        inputs[axis] = longest
    longest = [f"--param={axis}={inputs.pop(axis)}" for axis in "SN" if axis in inputs]
    path.write_bytes(tensor_files.join(*tensor_files.pack(inputs, program.dtype)))
    simulator = Backend("sm_80" if seed % 3 == 0 else "sm_90a", tmp_path)
    line = [source, "--inputs", path, "--views", ",".join(options), *longest, "--check"]
    assert "check out" in simulator.call(*line).stdout


def test_keys_that_are_the_values(backend):
    """One load then serves both products."""
    assert (
        "check out"
        in backend.call("sparse_mla", "--shape=S=2,N=99,H=4,D=64,K=70", "--check").stdout
    )


@pytest.mark.parametrize("low", [-1e9, -1e30, -3.4028234e38])
def test_finite_mask_value(backend, low):
    """Query 0 has the low score throughout, and query 1 on all keys of its first tiles."""
    program = program_text(
        f"""%out, %lse = attend %q, %k, %v score(%x, %b, %h, %t, %s) {{
              %last = value(N - 1) : i32
              %both = arith.minsi %t, %s : i32
              %kept = arith.cmpi eq, %both, %last : i32
              %low = arith.constant {low:.7e} : f32
              %y = arith.select %kept, %x, %low : f32
              yield %y : f32
            }}"""
    )
    v = np.zeros((1, 201, 1, 64)) + np.arange(201)[:, None, None]
    inputs = {"q": np.zeros((1, 2, 1, 64)), "k": np.zeros_like(v), "v": v}
    outputs = backend.run(program, inputs, "f16")
    np.testing.assert_array_equal(outputs["out"][0, :, 0, 0], [100, 200])
    np.testing.assert_allclose(outputs["lse"].ravel(), [low, 0], rtol=1e-6, atol=1e-5)
