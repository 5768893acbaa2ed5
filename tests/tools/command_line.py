"""Drives the binaries, which SPARSE_ATTN_BIN_DIR holds (default: build/bin)."""

import functools
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
import tensor_files

BIN = Path(os.environ.get("SPARSE_ATTN_BIN_DIR", Path(__file__).parents[2] / "build/bin")).resolve()
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def call(*words, status=0, binary="sparse-attn", env=None, **options):
    options.setdefault("stdout", subprocess.PIPE)
    result = subprocess.run(
        [BIN / binary, *map(str, words)],
        env={**os.environ, **(env or {})},
        stderr=subprocess.PIPE,
        text=True,
        timeout=600,
        **options,
    )
    assert result.returncode == status, f"{result.stdout}\n{result.stderr}"
    return result


def refusal(*words, status=1, **options):
    """What the command says as it fails."""
    return call(*words, status=status, **options).stderr


@functools.cache
def diagnosis():
    return call("doctor").stdout


def require_gpu():
    if "usable devices: cuda" not in diagnosis():
        pytest.skip("needs a GPU and NVRTC")


def require_nvrtc():
    if "\ntest: " not in diagnosis():
        pytest.skip("needs NVRTC")


@dataclass
class Backend:
    """`cpu`, `cuda`, or the architecture that the simulator plays."""

    name: str
    folder: Path
    last_output: str = ""

    def __post_init__(self):
        if self.name == "cuda":
            require_gpu()

    def call(self, *words):
        if self.name.startswith("sm_"):
            return call(*words, "--arch", self.name, binary="sparse-attn-sim")
        return call("run", *words, "--device", self.name)

    def run(self, program, inputs, dtype="bf16", *, options=(), **parameters):
        """`program` is a built-in name or IR."""
        if "\n" in program:
            (self.folder / "program.mlir").write_text(program)
            program = self.folder / "program.mlir"
        source, target = self.folder / "in.safetensors", self.folder / "out.safetensors"
        source.write_bytes(tensor_files.join(*tensor_files.pack(inputs, dtype)))
        settings = [f"--param={name}={value}" for name, value in parameters.items()]
        result = self.call(program, "--inputs", source, "--outputs", target, *settings, *options)
        self.last_output = result.stdout
        return tensor_files.read(target)


def program_text(body, inputs="", dims="", latent=False):
    """A program over q, k and v (or q and kv) whose body defines %out and %lse."""
    if latent:
        sizes, keys = "", "%kv: float[B, N, D]"
    else:
        sizes, keys = ", G, Dv", "%k: float[B, N, G, D], %v: float[B, N, G, Dv]"
    return f"""sparse_attn.program @test version 1
    dims(B, S, N, H, D{sizes}{dims and ", " + dims})
    inputs(%q: float[B, S, H, D], {keys}{inputs and ", " + inputs}) {{
{body}
  return out = %out, lse = %lse
}}
"""
