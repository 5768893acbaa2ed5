"""`compile`, and the cache behind it."""

import os
import re
import subprocess
import time

import pytest
from command_line import BIN, NO_GPU, call, program_text, refusal, require_nvrtc

PROBLEM = ["causal", "--shape=S=100,H=2,G=1,D=64"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty one for each test."""
    monkeypatch.setenv("SPARSE_ATTN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def contents(cache):
    """Changes whenever something is compiled."""
    return {(path, path.stat().st_ino) for path in cache.rglob("*") if path.is_file()}


@pytest.mark.parametrize(("form", "mark"), [("tile", "tile.kernel"), ("cuda", "__global__")])
def test_text_goes_to_standard_output(form, mark):
    result = call("compile", *PROBLEM, "--emit", form, env=NO_GPU)
    assert mark in result.stdout
    assert re.search(r"query-major, for sm_90a, \d+ threads, \d+ bytes of shared", result.stderr)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_ptx_and_cubin(arch, tmp_path):
    require_nvrtc()
    assert f".target {arch}" in call("compile", *PROBLEM, "--arch", arch, "--emit=ptx").stdout
    path = tmp_path / "kernels.cubin"
    result = call("compile", *PROBLEM, "--arch", arch, "--emit=cubin", "-o", path, "--strict")
    assert re.search(r"\d+ registers", result.stdout)
    assert path.read_bytes().startswith(b"\x7fELF")


def test_strict_refuses_a_starved_kernel(tmp_path):
    require_nvrtc()
    line = ["compile", *PROBLEM, "--arch=sm_90a", "-o", tmp_path / "kernels.cu", "--strict"]
    call(*line)
    # Debug code keeps its variables in memory and its wgmma in order.
    assert re.search("C75|spill", refusal(*line, env={"SPARSE_ATTN_NVRTC_OPTIONS": "-G"}))


def test_bad_nvrtc_option_is_reported():
    require_nvrtc()
    environment = {"SPARSE_ATTN_NVRTC_OPTIONS": "--no-such-option"}
    assert "no-such-option" in refusal("compile", *PROBLEM, "--emit=ptx", env=environment)


def test_lengths_cause_no_recompile_storm(cache):
    def sweep():
        lines = (("compile", "causal", f"--shape=S=1,N={n},H=1,G=1,D=64") for n in range(1, 257))
        return {call(*line, env=NO_GPU).stdout for line in lines}

    sources = sweep()
    compiled = contents(cache)
    assert len(sources) <= 4
    assert 1 <= len(compiled) <= 16
    assert sweep() == sources
    assert contents(cache) == compiled


def test_cache_key_follows_the_program_not_its_text(cache, tmp_path):
    def source(constant, comment=""):
        path = tmp_path / "program.mlir"
        body = f"""%out, %lse = attend %q, %k, %v score(%x, %b, %h, %t, %s) {{ {comment}
                     %factor = arith.constant {constant} : f32
                     %y = arith.mulf %x, %factor : f32
                     yield %y : f32
                   }}"""
        path.write_text(program_text(body))
        return call("compile", path, "--shape=B=1,S=9,N=9,H=1,G=1,D=64,Dv=64").stdout

    first = source(0.5)
    compiled = contents(cache)
    assert source(0.5, "// a comment") == first
    assert contents(cache) == compiled
    assert source(0.50000006) != first


def test_race_with_a_killed_process(cache, tmp_path):
    require_nvrtc()
    line = ["compile", *PROBLEM, "--arch=sm_80", "--emit=cubin", "-o"]

    def start(name):
        # Without NVRTC's own cache, a compile lasts long enough to be cut short.
        environment = {**os.environ, "CUDA_CACHE_DISABLE": "1"}
        command = [BIN / "sparse-attn", *line, tmp_path / name]
        return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL)

    with start("killed") as victim:
        while not cache.exists() and victim.poll() is None:
            time.sleep(0.001)
        time.sleep(0.05)
        others = [start(str(number)) for number in range(3)]
        victim.kill()
    others += [start(str(number)) for number in range(3, 15)]
    assert [process.wait(timeout=300) for process in others] == [0] * 15
    assert victim.returncode < 0

    compiled = contents(cache)
    call(*line, tmp_path / "15")
    assert contents(cache) == compiled
    assert len({(tmp_path / str(number)).read_bytes() for number in range(16)}) == 1


def test_damaged_cache_needs_no_help(cache):
    source = call("compile", *PROBLEM).stdout
    for path, _ in contents(cache):
        path.write_bytes(path.read_bytes()[:100])
    assert call("compile", *PROBLEM).stdout == source
