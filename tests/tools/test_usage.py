"""The command line, and problems that must be refused."""

import os
import re

import pytest
from command_line import NO_GPU, call, program_text, refusal, require_gpu

SMALL = ["--shape", "S=20,N=30,H=2,G=1,D=16"]


def test_version():
    assert re.fullmatch(r"sparse-attn \d+\.\d+\.\d+\n", call("--version").stdout)


@pytest.mark.parametrize("command", ["run", "compile", "bench", "show", "list", "doctor"])
def test_help(command):
    assert f"\n  {command} " in call("--help").stdout
    assert call(command, "--help").stdout.startswith(f"usage: sparse-attn {command}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "missing COMMAND"),
        ("rum causal --check", 'unknown command "rum"'),
        ("run", "missing PROGRAM"),
        ("run causal alibi", 'unexpected argument "alibi"'),
        ("run causal --fast", 'unknown option "--fast"'),
        ("run causal --shape", "--shape needs a value"),
        ("run causal --outputs --check", "--outputs needs a value"),
        ("run causal --check=yes", "--check takes no value"),
        ("run causal --device cpu --device cuda", "--device is given twice"),
        ("run causal --device tpu", 'one of auto, cuda, cpu, got "tpu"'),
        ("run causal --dtype f64", 'one of bf16, f16, f32, got "f64"'),
        ("run causal --shape S", 'NAME=VALUE, got "S"'),
        ("run causal --shape S=1,S=2", '"S" twice'),
        ("run causal --shape S=1.5", 'integer for "S", got "1.5"'),
        ("run causal --shape S=99999999999999999999", "64-bit integer"),
        ("run causal --param scale=nan", 'finite number for "scale"'),
        ("run causal --inputs x --shape S=1", "cannot go with --inputs"),
        ("run causal --inputs x --dtype f16", "cannot go with --inputs"),
        ("compile causal --emit cubin", "needs -o FILE"),
        ("compile causal --emit sass", "one of tile, cuda, ptx, cubin"),
        ("doctor now", 'unexpected argument "now"'),
    ],
)
def test_bad_usage(line, message):
    assert message in refusal(*line.split(), status=2)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run casual", ["casual", "causal"]),
        ("run absent.mlir", ["absent.mlir"]),
        ("run causal --param width=3", ["width", "scale"]),
        ("run causal --shape Z=3", ["Z", "Dv"]),
        ("run causal --shape S=-3", ["-3"]),
        ("run causal --shape H=6,G=4", ["6", "4", "divide"]),
        ("run causal --shape D=1025", ["1025", "1024"]),
        ("run sliding_window --param window=0", ["window", "at least 1"]),
        ("run sliding_window --param window=2.5", ["window", "integer", "2.5"]),
        ("run causal --device cpu --shape B=1000,S=1000000", ["needs", "TiB of host memory"]),
        ("run causal --outputs absent/out.safetensors", ["cannot write absent/out.safetensors"]),
        ("run causal --outputs .", ["cannot write .", "directory"]),
        ("compile causal --arch sm_70", ["sm_70", "sm_80"]),
        ("compile causal --arch hopper", ["hopper"]),
    ],
)
def test_refusal(line, words, tmp_path):
    message = refusal(*line.split(), cwd=tmp_path)
    assert all(word in message for word in words), message


def test_malformed_program_names_the_place(tmp_path):
    path = tmp_path / "bad.mlir"
    path.write_text(program_text("%out, %lse = attend %q, %k, %missing"))
    assert re.match(rf"{re.escape(str(path))}:4:\d+: error: ", refusal("run", path))


def test_auto_says_when_it_takes_the_cpu():
    result = call("run", "causal", *SMALL, env=NO_GPU)
    assert re.search(r"running on the CPU, which is slow: \w", result.stderr)
    assert "device: cpu" in result.stdout


def test_auto_prefers_the_gpu():
    require_gpu()
    assert "device: cuda" in call("run", "causal", *SMALL).stdout


def test_cuda_never_falls_back(tmp_path):
    refusal("run", "causal", *SMALL, "--device=cuda", "--outputs", tmp_path / "out", env=NO_GPU)
    assert not list(tmp_path.iterdir())


def test_bench_refuses_without_a_gpu():
    assert "--device cpu" in refusal("bench", "causal", *SMALL, env=NO_GPU)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_bench_counts_kept_pairs(device):
    if device == "cuda":
        require_gpu()
    text = call("bench", "sliding_window", *SMALL, "--param=window=5", "--device", device).stdout
    assert text.index("check out: ") < text.index("time: ")
    operations = float(re.search(r"\((\S+) GFLOP", text)[1]) * 1e9
    assert operations == pytest.approx(2 * (20 * 5) * 2 * (16 + 16))


def test_list_shows_a_signature():
    text = call("list", "sliding_window").stdout
    for line in ("q: float[B, S, H, D]", "lse: f32[B, S, H]", "window: int = 1024"):
        assert f"\n  {line}" in text


def test_doctor_without_a_gpu(tmp_path):
    text = call("doctor", env=NO_GPU | {"SPARSE_ATTN_CACHE_DIR": str(tmp_path)}).stdout
    assert f"cache: {tmp_path}\n" in text
    assert text.endswith("usable devices: cpu\n")


def test_closed_pipe_is_no_signal():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        assert "cannot write" in refusal("list", stdout=closed)


def test_spaces_around_names_and_values():
    assert " S=3 N=5 " in call("run", "causal", "--shape", "S = 3, N=5 ", "--device=cpu").stdout
