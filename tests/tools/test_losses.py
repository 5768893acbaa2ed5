"""Divergences and the gradients of scores that no built-in program has, against the interpreter."""

import math
import re

import numpy as np
import pytest
from command_line import Backend, call, refusal
from differences import assert_gradients, random_inputs

SIZES = {"B": 2, "S": 5, "N": 150, "H": 4, "G": 2, "D": 24, "Hi": 6, "Di": 40, "K": 70, "R": 8}
INPUTS = {
    "q": "float[B, S, H, D]",
    "k": "float[B, N, G, D]",
    "kv": "float[B, N, D]",
    "index_q": "float[B, S, Hi, Di]",
    "index_k": "float[B, N, Di]",
    "grouped_k": "float[B, N, G, Di]",
    "weights": "f32[B, S, Hi]",
    "bias": "f32[Hi, R]",
    "list": "i32[B, S, K]",
    "grouped_list": "i32[B, S, G, K]",
    "counts": "i32[B, S]",
    "ids": "i32[B, N]",
}
EXP = """activation(%x, %batch, %head, %t, %s) {
    %y = math.exp %x : f32
    yield %y : f32
}"""
BIASED = """activation(%x, %batch, %head, %t, %entry) {
    %distance = arith.subi %t, %entry : i32
    %shift = read %bias[%head, %distance] : f32
    %sum = arith.addf %x, %shift : f32
    %y = math.tanh %sum : f32
    yield %y : f32
}"""
TARGET = f"%target = score %q, %kv scale(0.2) {EXP}\n"
SCORES = "%scores = score %index_q, %index_k weights(%weights) scale(0.05)\n"


def write(folder, body, results, **sizes):
    """Declares the inputs that `body` uses."""
    inputs = ", ".join(f"%{n}: {t}" for n, t in INPUTS.items() if re.search(rf"%{n}\b", body))
    dims = [f"{n} = {v}" for n, v in (SIZES | sizes).items() if re.search(rf"\b{n}\b", inputs)]
    path = folder / "program.mlir"
    path.write_text(
        f"""sparse_attn.program @test version 1 dims({", ".join(dims)}) inputs({inputs}) {{
              {body}
              return {", ".join(f"{name} = %{name}" for name in results.split())}
            }}"""
    )
    return path


def check(backend, body, gradients, *options, results="loss", **sizes):
    path = write(backend.folder, body, results, **sizes)
    text = backend.call(path, "--backward", "--check", *options).stdout
    passed = re.findall(r"^check (\w+): .*: ok$", text, re.MULTILINE)
    assert [name[2:] for name in passed if name.startswith("d_")] == gradients.split()
    assert set(results.split()) <= set(passed)


@pytest.fixture(params=["sm_90a", "cuda"])
def hopper(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSE_ATTN_SIM_TIMING", "random")
    return Backend(request.param, tmp_path)


def test_a_known_value(backend):
    """The scores are equal, and the target is 1 : 3 with a repeat, then nothing, then massless."""
    program = """sparse_attn.program @test version 1
        inputs(%q: float[1, 3, 1, 1], %kv: float[1, 3, 1], %index_q: float[1, 3, 1, 1],
               %list: i32[1, 3, 5]) {
      %target = score %q, %kv
      %scores = score %index_q, %kv
      %keys = indices %list
      %loss = kl_divergence %target, %scores over(%keys)
      return loss = %loss
    }"""
    inputs = {
        "q": np.ones((1, 3, 1, 1)),
        "kv": np.array([[[1.0], [3.0], [0.0]]]),
        "index_q": np.zeros((1, 3, 1, 1)),
        "list": np.array([[[1, -1, 0, 2_000_000_000, 1], [3, -1, -7, 3, 3], [2] * 5]], np.int32),
    }
    first = math.log(3 / 7) / 7 + 6 / 7 * math.log(9 / 7)
    assert backend.run(program, inputs)["loss"][0].tolist() == pytest.approx([first, 0, 0], 1e-5)


def test_finite_differences(cpu):
    """The scores have two gradients, and the lists repeats and empty slots."""
    body = f"""%target = score %q, %k groups(H) scale(0.2) {EXP}
        %scores = score %index_q, %grouped_k weights(%weights) scale(-0.3) {BIASED}
        %keys = indices %grouped_list
        %loss = kl_divergence %target, %scores over(%keys)"""
    program = write(cpu.folder, body, "loss scores").read_text()
    inputs = random_inputs(program, SIZES | {"N": 11, "K": 7, "Di": 5})
    for upstream in (["loss"], ["scores"], ["loss", "scores"]):
        assert_gradients(
            cpu, program, inputs, ["index_q", "grouped_k", "weights", "bias"], upstream
        )


def test_groups_with_lists_of_their_own(hopper):
    body = f"""%target = score %q, %k groups(H) scale(0.2) {EXP}
        %scores = score %index_q, %grouped_k weights(%weights) scale(-0.1) {BIASED}
        %keys = indices %grouped_list
        %loss = kl_divergence %target, %scores over(%keys)"""
    check(hopper, body, "index_q grouped_k weights bias", N=40, K=45)


def test_a_union_of_a_list_and_a_window(hopper):
    body = f"""{TARGET}{SCORES}
        %named = indices %list counts(%counts)
        %recent = window(40)
        %keys = union %named, %recent
        %loss = kl_divergence %target, %scores over(%keys)"""
    check(hopper, body, "index_q index_k weights", "--deterministic")


def test_documents_and_two_scores_in_fp8(hopper):
    body = f"""%target = score %q, %kv groups(2) scale(0.2) fp8(1) {EXP}
        %pooled = pool mean %index_k stride(3)
        %scores = score %index_q, %pooled groups(2) scale(0.05) fp8(1)
        %past = causal
        %same = documents %ids
        %keys = intersect %past, %same
        %loss = kl_divergence %target, %scores over(%keys) pool_max"""
    check(hopper, body, "index_q index_k", S=75, N=200, B=1)


def test_a_layer_that_also_gives_its_loss(hopper):
    body = f"""{TARGET}{SCORES}
        %past = causal
        %keys = top_k %scores k(20) among(%past)
        %out, %lse = attend %q, %kv, %kv over(%keys)
        %indices, %chosen = list %keys
        %loss = kl_divergence %target, %scores over(%keys)"""
    gradients = "q kv index_q index_k weights"
    check(hopper, body, gradients, "--upstream=out,loss", results="out indices loss")


def test_chunks(hopper):
    """A query's rows take 47 MiB, so the rounds have 4 queries and then 3."""
    body = f"""%target = score %q, %kv groups(H) scale(0.2) {EXP}
        {SCORES}
        %recent = window(40)
        %loss = kl_divergence %target, %scores over(%recent)"""
    check(hopper, body, "index_q index_k weights", B=1, S=7, N=24000, H=512, D=8, Hi=2, Di=8)


def test_wide_heads_and_many_of_them(hopper):
    body = f"""{TARGET}{SCORES}
        %keys = indices %list
        %loss = kl_divergence %target, %scores over(%keys)"""
    check(hopper, body, "index_q index_k weights", B=1, S=2, Hi=70, Di=141, K=33)


@pytest.mark.parametrize("gradients", ["index_q grouped_k weights bias", "bias", "grouped_k"])
def test_returned_scores_through_a_pool(hopper, gradients):
    body = f"""%scores = score %index_q, %grouped_k weights(%weights) scale(0.1) {BIASED}
        %pooled = pool mean %scores stride(2)"""
    asked = "--gradients=" + gradients.replace(" ", ",")
    check(hopper, body, gradients, asked, results="pooled", S=67, N=70, B=1, Di=136)


@pytest.mark.parametrize("lengths", ["B=0,S=5,N=40", "S=0,N=40", "S=5,N=0", "S=5,N=3"])
@pytest.mark.parametrize("stage", ["loss --shape=K=19,", "warmup --shape="])
def test_no_rows_or_no_pools(hopper, stage, lengths):
    line = f"glm5_next_indexer_{stage}H=2,D=32,Hi=2,Di=32,{lengths} --backward --check"
    assert "check d_index_bias" in hopper.call(*line.split()).stdout


def test_packed_sequences(hopper):
    line = "glm5_next_indexer_loss --shape=B=3,S=9,N=70,K=19,H=4,D=32,Hi=4,Di=32 --backward --check"
    text = hopper.call(*line.split(), "--views=queries=ragged,keys=ragged").stdout
    assert "check d_index_bias" in text


@pytest.mark.parametrize("stage", ["loss --shape=K=19,", "warmup --shape="])
def test_keys_stored_as_fp8(hopper, stage):
    line = f"deepseek_v32_indexer_{stage}B=2,S=3,N=70,H=4,D=32,Hi=4,page=64 --param=index_fp8=1"
    text = hopper.call(*line.split(), "--views=keys=paged,index_k=indexer_fp8", "--check").stdout
    assert text.count("quantise") == 1
    assert "check loss" in text


def test_the_target_has_no_gradient():
    line = "run deepseek_v32_indexer_warmup --shape=S=4 --device=cpu --backward --gradients=q"
    assert "target that is held constant" in refusal(*line.split())


@pytest.mark.parametrize("model", ["deepseek_v32", "glm5_next"])
@pytest.mark.parametrize("stage", ["loss", "warmup"])
def test_no_tensor_has_queries_and_keys(model, stage):
    line = f"compile {model}_indexer_{stage} --shape=S=131072 --backward --arch=sm_90a --emit=tile"
    tensors = re.findall(r'tile\.tensor "\w+" (\[.*?\]) ', call(*line.split()).stdout)
    assert any('"S"' in sizes for sizes in tensors)
    assert not [sizes for sizes in tensors if '"S"' in sizes and re.search(r"\bN\b", sizes)]
