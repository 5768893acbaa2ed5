"""The built-in programs that select or pool, against numpy, at lengths where keys are dropped."""

import re
from pathlib import Path

import dense_selection as dense
import numpy as np
import pytest
import tensor_files
from dense_attention import TOLERANCE, assert_close, attend
from dense_selection import normal, normal_f32
from tensor_files import rounded

B, S, N = 2, 29, 150
KEYS = np.arange(N)
POSITIONS = KEYS[-S:]
T = POSITIONS[:, None]
QKV = {"q": (B, S, 4, 64), "k": (B, N, 2, 64), "v": (B, N, 2, 64)}
LATENT = {"q": (B, S, 4, 128), "kv": (B, N, 128)}
INDEXER = {"index_q": (B, S, 8, 32), "index_k": (B, N, 32)}
COS, SIN = dense.rotary_tables(N, 8)

# Each gives its inputs, its parameters, and a function from such inputs to the outputs. That has
# the selection as the mask `chosen`.
MODELS = {}


def model(describe):
    MODELS[describe.__name__] = describe
    return describe


def last_tokens(size):
    return np.arange(size - 1, N, size)


def by_head(mask):
    """[B, S, N] or [B, S, X, N] as [B, H, S, N], for four heads."""
    return mask[:, None] if mask.ndim == 3 else mask.repeat(4 // mask.shape[2], 2).swapaxes(1, 2)


def latent(q, kv, width=None):
    return {"q": q, "k": kv[:, :, None], "v": kv[:, :, None, :width]}


def pools_and_tail(scores, count, size):
    pools = dense.top_k(scores, count, last_tokens(size) <= T)
    return dense.expand(pools, size, N) | (((T + 1) // size * size <= KEYS) & (KEYS <= T))


def blocks_and_own(scores, count, size, forced=lambda block, own: False):
    """`scores` has every complete block. The own block takes one of the places."""
    block, own = np.arange(N // size), T[..., None] // size
    others = dense.top_k(scores, count - 1, block < own, forced(block, own))
    return dense.expand(others, size, N) | ((KEYS // size == own) & (T[..., None] >= KEYS))


def products(q, k):
    """[B, S, H, P]"""
    return np.einsum("bshd,bphd->bshp", q, k.repeat(q.shape[2] // k.shape[2], 2))


@model
def deepseek_v32(dtype):
    def compute(x):
        scores = dense.index_scores(x["index_q"], x["index_k"], x["index_weights"])
        chosen = dense.top_k(scores, 40, KEYS <= T)
        return attend(latent(x["q"], x["kv"], 64), by_head(chosen), 0.135234) | {"chosen": chosen}

    inputs = normal(dtype, **LATENT, **INDEXER) | normal_f32(index_weights=(B, S, 8))
    return inputs, {"budget": 40, "value_dim": 64}, compute


@model
def glm5_next(dtype):
    def compute(x):
        pooled = rounded(dense.gated_pool(x["index_k"], x["index_gate"], x["index_bias"]), dtype)
        chosen = pools_and_tail(dense.index_scores(x["index_q"], pooled, x["index_weights"]), 10, 4)
        return attend(latent(x["q"], x["kv"]), by_head(chosen), 1 / 16) | {"chosen": chosen}

    inputs = normal(dtype, **LATENT, **INDEXER, index_gate=(B, N, 32))
    inputs |= normal_f32(index_weights=(B, S, 8), index_bias=(4, 32))
    return inputs, {"budget": 40}, compute


@model
def qwen4_exp(dtype):
    def compute(x):
        keys = rounded(dense.runs(x["index_k"], 4).mean(2), dtype)
        keys = rounded(dense.rms_norm(keys, 1 + x["index_norm"].astype(np.float64)), dtype)
        keys = rounded(dense.rope(keys, COS, SIN, last_tokens(4) - 3, interleaved=False), dtype)
        chosen = pools_and_tail(dense.index_scores(x["index_q"], keys), 10, 4)
        result = attend(x, by_head(chosen))
        return result | {"out": result["out"] * dense.sigmoid(x["gate"]), "chosen": chosen}

    inputs = normal(dtype, **QKV, **INDEXER, gate=QKV["q"]) | normal_f32(index_norm=(32,))
    return inputs | {"cos": COS, "sin": SIN}, {"budget": 40}, compute


def compressed(pooled, weight, size, dtype):
    normed = rounded(dense.rms_norm(rounded(pooled, dtype), weight), dtype)
    firsts = last_tokens(size) - (size - 1)
    return rounded(dense.rope(normed, COS, SIN, firsts, True, pooled.shape[-1] - 16), dtype)


def window_and_entries(x, entries, visible):
    recent = np.broadcast_to((KEYS <= T) & (KEYS > T - 20), (B, S, N))
    keep = np.concatenate([recent, np.broadcast_to(visible, (B, S, entries.shape[1]))], -1)
    keys = np.concatenate([x["kv"], entries], 1)
    result = attend(latent(x["q"], keys), by_head(keep), sinks=x["sinks"])
    return result | {"out": dense.rope(result["out"], COS, -SIN, POSITIONS, True, 128 - 16)}


@model
def deepseek_v4_csa(dtype):
    def compute(x):
        def entries(keys, prefix):
            pooled = dense.overlapping_pool(x[keys], x[f"{prefix}_gate"], x[f"{prefix}_bias"])
            return compressed(pooled, x[f"{prefix}_norm"], 4, dtype)

        scores = dense.index_scores(x["index_q"], entries("index_k", "index"), x["index_weights"])
        chosen = dense.top_k(scores, 10, last_tokens(4) <= T)
        return window_and_entries(x, entries("pool_kv", "pool"), chosen) | {"chosen": chosen}

    wide = {"pool_kv": (B, N, 256), "pool_gate": (B, N, 256)}
    narrow = {"index_k": (B, N, 64), "index_gate": (B, N, 64)}
    inputs = normal(dtype, **LATENT, **wide, **narrow, index_q=(B, S, 8, 32))
    inputs |= normal_f32(1, sinks=(4,), pool_bias=(4, 256), pool_norm=(128,))
    inputs |= normal_f32(2, index_weights=(B, S, 8), index_bias=(4, 64), index_norm=(32,))
    return inputs | {"cos": COS, "sin": SIN}, {"budget": 10, "window": 20}, compute


@model
def deepseek_v4_hca(dtype):
    def compute(x):
        pooled = dense.gated_pool(x["pool_kv"], x["pool_gate"], x["pool_bias"])
        entries = compressed(pooled, x["pool_norm"], 16, dtype)
        return window_and_entries(x, entries, last_tokens(16) <= T)

    inputs = normal(dtype, **LATENT, pool_kv=(B, N, 128), pool_gate=(B, N, 128))
    inputs |= normal_f32(sinks=(4,), pool_bias=(16, 128), pool_norm=(128,))
    return inputs | {"cos": COS, "sin": SIN}, {"pool": 16, "window": 20}, compute


@model
def minimax_m3(dtype):
    def compute(x):
        tokens = products(x["index_q"], x["index_k"][:, :, None])[..., : N // 16 * 16]
        scores = tokens.reshape(B, S, 2, -1, 16).max(-1)
        chosen = blocks_and_own(scores, 4, 16, lambda block, own: block == own - 1)
        return attend(x, by_head(chosen)) | {"chosen": chosen}

    inputs = normal(dtype, **QKV, index_q=(B, S, 2, 32), index_k=(B, N, 32))
    return inputs, {"block": 16, "blocks": 4, "local_blocks": 2}, compute


@model
def moba(dtype):
    def compute(x):
        means = rounded(dense.runs(x["k"], 16).mean(2), dtype)
        chosen = blocks_and_own(products(x["q"], means), 3, 16)
        return attend(x, by_head(chosen)) | {"chosen": chosen}

    return normal(dtype, **QKV), {"block": 16}, compute


@model
def nsa(dtype):
    def compute(x):
        means = {name: rounded(dense.runs(x[name], 16).mean(2), dtype) for name in "kv"}
        complete = last_tokens(16) <= T
        logits = np.where(complete[:, None], products(x["q"], means["k"]) / 8, -np.inf)
        scores = dense.softmax(logits).reshape(B, S, 2, 2, -1).sum(3)
        chosen = blocks_and_own(scores, 5, 16, lambda block, own: (block == 0) | (block == own - 1))
        branches = {
            "pooled": attend(x | means, complete),
            "selected": attend(x, by_head(chosen)),
            "window": attend(x, (KEYS <= T) & (KEYS > T - 20)),
        }
        out = sum(dense.sigmoid(x[f"{n}_gate"])[..., None] * r["out"] for n, r in branches.items())
        return {"out": out, "lse": branches["selected"]["lse"], "chosen": chosen}

    gates = {f"{name}_gate": (B, S, 4) for name in ("pooled", "selected", "window")}
    return normal(dtype, **QKV, **gates), {"block": 16, "blocks": 5, "window": 20}, compute


@model
def top_p_attention(dtype):
    def compute(x):
        scores = products(x["index_q"], x["index_k"]) / 2
        chosen = dense.top_p(scores, 0.9, 16, T[..., None] >= KEYS)
        return attend(x, by_head(chosen)) | {"chosen": chosen}

    inputs = normal(dtype, **QKV, index_q=(B, S, 2, 32), index_k=(B, N, 2, 32))
    return inputs, {"p": 0.9, "budget": 16, "index_scale": 0.5}, compute


def compare(backend, name, dtype):
    inputs, parameters, compute = MODELS[name](dtype)
    outputs, expected = backend.run(name, inputs, dtype, **parameters), compute(inputs)
    if "chosen" in expected:
        lists = dense.as_list(expected["chosen"], outputs["indices"].shape[-1])
        np.testing.assert_array_equal(outputs["indices"], lists)
    assert_close(outputs, expected, dtype)


@pytest.mark.parametrize("name", MODELS)
def test_model(backend, name):
    compare(backend, name, "bf16")


@pytest.mark.parametrize("dtype", ["f16", "f32"])
@pytest.mark.parametrize("name", MODELS)
def test_other_types(cpu, name, dtype):
    compare(cpu, name, dtype)


@pytest.mark.parametrize("fp8", [0, 1])
def test_index_scores(backend, fp8):
    inputs = normal("bf16", **INDEXER) | normal_f32(index_weights=(B, S, 8))
    inputs["index_k"][0, 3] = 0
    expected = dense.index_scores(*inputs.values(), fp8)
    error = backend.run("index_scores", inputs, index_fp8=fp8)["scores"] - expected
    # Only tensor cores that add FP8 products lose more than f32 does. Rounding to FP8 costs 4e-2.
    limit = TOLERANCE["f16" if fp8 and backend.name != "cpu" else "f32"]
    assert np.linalg.norm(error) <= limit * np.linalg.norm(expected)


@pytest.mark.parametrize("name", MODELS)
def test_causal_leak(backend, name):
    inputs, parameters, _ = MODELS[name]("bf16")
    before = backend.run(name, inputs, **parameters)
    # Every tensor with a batch ends at the same position.
    changed = 11
    for x in inputs.values():
        if x.ndim > 2:
            x[:, -changed:] = -2 * x[::-1, -changed:]
    after = backend.run(name, inputs, **parameters)
    assert not np.allclose(after["out"][:, -changed:], before["out"][:, -changed:], atol=0.1)
    before, after = ({n: x[:, :-changed] for n, x in side.items()} for side in (before, after))
    np.testing.assert_array_equal(after.get("indices"), before.get("indices"))
    assert_close(after, before)


def test_glm5_next_agrees_with_transformers(backend):
    # The expected tensors were computed by the glm5_next module of Hugging Face's transformers.
    data = tensor_files.read(Path(__file__).parent / "data/glm5_next_pool4.safetensors")
    inputs = {name: x for name, x in data.items() if not name.startswith("expected")}
    outputs = backend.run("glm5_next", inputs, "f32", pool=4, budget=32, scale=0.125)
    np.testing.assert_array_equal(outputs["indices"], data["expected_indices"])
    error = np.linalg.norm(outputs["out"] - data["expected_out"])
    assert error <= TOLERANCE["f32"] * np.linalg.norm(data["expected_out"])


@pytest.mark.parametrize(
    "line",
    [
        "glm5_next --shape=B=2,S=70,N=70,H=4,D=128,Hi=8,Di=32 --param=budget=16",
        "glm5_next --shape=S=9,N=900,H=4,D=128,Hi=8,Di=128 --param=budget=64,index_fp8=1",
        "qwen4_exp --shape=S=9,N=900,H=4,D=64 --param=budget=64,index_fp8=1",
        "deepseek_v4_csa --shape=S=9,N=300,H=4,D=128,Hi=8,Di=64 --param=budget=9 --dtype=f16",
        "nsa --shape=S=40,N=30,H=4,G=2,D=64 --param=block=4,blocks=4,window=9",
        "minimax_m3 --shape=S=9,N=300,H=8,D=64 --param=block=16,blocks=4",
        "top_p_attention --shape=S=9,N=300,H=8,D=64 --param=budget=290",
        "top_k --shape=S=3,N=500 --param=k=70",
        "top_p --shape=S=3,N=500 --param=k=499",
        "index_scores --shape=S=5,N=200,Hi=8",
    ],
)
def test_random_inputs_pass_the_check(backend, line):
    text = backend.call(*line.split(), "--check").stdout
    assert len(re.findall(r"^check \w+: .* (\d+) of \1 rows: ok$", text, re.MULTILINE)) == len(
        re.findall("^output ", text, re.MULTILINE)
    )
