"""Attention in f64 with a full matrix of scores: it shares nothing with the interpreter."""

import numpy as np
from tensor_files import rounded

TOLERANCE = {"bf16": 5e-3, "f16": 1e-3, "f32": 1e-5}


def random_qkv(dtype="bf16", B=2, S=37, N=75, H=4, G=2, D=64, Dv=None):
    random = np.random.default_rng(0)
    shapes = {"q": (B, S, H, D), "k": (B, N, G, D), "v": (B, N, G, Dv or D)}
    return {name: rounded(random.normal(size=shape), dtype) for name, shape in shapes.items()}


def grid(inputs):
    """The batch, head, query position and key position, to broadcast to [B, H, S, N]."""
    batches, queries, heads, _ = inputs["q"].shape
    keys = inputs["k"].shape[1]
    return np.ix_(range(batches), range(heads), range(keys - queries, keys), range(keys))


def list_repeats(lists, keys):
    """How often each key stands in each list of [..., K]."""
    return (lists[..., None] == np.arange(keys)).sum(-2)


def attend(inputs, repeats=1, scale=None, score=None, sinks=None):
    """`repeats` broadcasts to [B, H, S, N], and says how often each key counts."""
    q = inputs["q"]
    k, v = (np.repeat(inputs[name], q.shape[2] // inputs[name].shape[2], 2) for name in "kv")
    x = np.einsum("bshd,bnhd->bhsn", q, k) * (q.shape[3] ** -0.5 if scale is None else scale)
    with np.errstate(divide="ignore"):
        x = (score(x) if score else x) + np.log(np.asarray(repeats, np.float64))
    lse = np.logaddexp.reduce(x, -1)
    if sinks is not None:
        lse = np.logaddexp(lse, sinks[:, None])
    weights = np.exp(x - np.where(np.isneginf(lse), 0, lse)[..., None])
    return {"out": np.einsum("bhsn,bnhd->bshd", weights, v), "lse": lse.transpose(0, 2, 1)}


def assert_close(actual, expected, dtype="bf16"):
    assert actual["out"].shape == expected["out"].shape
    error = np.linalg.norm(actual["out"] - expected["out"])
    assert error <= TOLERANCE[dtype] * (np.linalg.norm(expected["out"]) or 1)
    limit = 1e-5 if dtype == "f32" else 2e-2
    np.testing.assert_allclose(actual["lse"], expected["lse"], rtol=1e-5, atol=limit)
