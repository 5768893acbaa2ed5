"""The builder, with NumPy on the cpu device, against masks written out in full."""

import inspect
import struct
from pathlib import Path

import numpy as np
import pytest

import sparse_attn
from sparse_attn import attention, patterns
from sparse_attn.patterns import causal, indices, mask, pool, score, tail, top_k, top_p, window

B, S, N, H, G, D = 2, 13, 22, 4, 2, 8
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


q, k, v = normal(B, S, H, D), normal(B, N, G, D), normal(B, N, G, 6)
# These broadcast to [B, S, H, N].
t, s = np.arange(N - S, N)[:, None, None], np.arange(N)
LOGITS = np.einsum("bshd,bnhd->bshn", q, k.repeat(2, 2), dtype=float) * D**-0.5
IDS = np.sort(RNG.integers(0, 4, (B, N)))
TABLE = RNG.random((B, 2, 4, 5)) < 0.5
LISTS = RNG.permuted(np.tile(np.arange(-1, N), (B, S, 1)), axis=-1)[..., :6]
COUNTS = RNG.integers(0, 7, (B, S))
SCORES = normal(B, S, N)
INDEX_Q, INDEX_K, WEIGHTS = normal(B, S, 3, 5), normal(B, N, 5), normal(B, S, 3)
GATE, BIAS = normal(B, N, 5), normal(2, 5)


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def dense(kept, logits=LOGITS, values=v, sinks=-np.inf):
    weights = np.exp(logits) * kept
    total = weights.sum(-1) + np.exp(sinks)
    values = values.repeat(H // values.shape[2], 2)
    return np.einsum("bshn,bnhd->bshd", weights, values) / np.maximum(total, 1e-30)[..., None]


def best(scores, count, among, stride=1):
    """The tokens of the highest entries. An entry is among the candidates if its last token is."""
    among = among[..., stride - 1 :: stride]
    ranks = np.where(among, -scores, np.inf).argsort(-1, stable=True).argsort(-1)
    tokens = ((ranks < count) & among).repeat(stride, -1)
    return np.pad(tokens, [(0, 0)] * 3 + [(0, N - tokens.shape[-1])])


def most(scores, p):
    mass = softmax(np.where(s <= t, scores, -np.inf))
    return ((mass[..., None, :] > mass[..., None]) * mass[..., None, :]).sum(-1) < p


def indexed(keys):
    products = np.einsum("bshd,bnd->bshn", INDEX_Q, keys) * 0.5
    return (np.tanh(products) * WEIGHTS[..., None]).sum(2, keepdims=True)


def by_index(keys):
    return score(INDEX_Q, keys, weights=WEIGHTS, scale=0.5, activation=np.tanh)


def pools(x, stride, axis=1):
    x = np.take(x, range(N // stride * stride), axis)
    return x.reshape(*x.shape[:axis], -1, stride, *x.shape[axis + 1 :])


CASES = {
    "all": (None, True),
    "causal": (causal(), s <= t),
    "lags": (causal(1) & causal(3), s <= t - 3),
    "streaming": (window(5) | patterns.prefix(2), (s <= t) & (s > t - 5) | (s < 2)),
    "prefixes": (patterns.prefix(np.array([3, 7])), s < np.array([3, 7])[:, None, None, None]),
    "documents": (
        patterns.documents(IDS) & causal(),
        (IDS[:, N - S :, None, None] == IDS[:, None, None]) & (s <= t),
    ),
    "blocks": (
        patterns.blocks(TABLE, (4, 5)),
        TABLE.repeat(2, 1).repeat(4, 2).repeat(5, 3)[:, :, :S, :N].swapaxes(1, 2),
    ),
    "lists": (
        indices(LISTS, COUNTS) | window(1),
        (np.where(np.arange(6) < COUNTS[..., None], LISTS, -1)[..., None] == s).any(2)[:, :, None]
        | (s == t),
    ),
    "function": (
        mask(lambda b, h, i, j: (np.abs(i - j) % 3 == h) | (patterns.table(IDS)[b, j] == 2)),
        (abs(t - s) % 3 == np.arange(H)[:, None]) | (IDS == 2)[:, None, None],
    ),
    "own logits": (
        causal() & window(3) | top_k(4),
        (s <= t) & (s > t - 3) | best(LOGITS, 4, s <= t),
    ),
    "given scores": (top_k(5, SCORES, among=None), best(SCORES[:, :, None], 5, s >= 0)),
    "forced": (
        top_k(5, among=causal(2), forced=patterns.prefix(2)),
        best(np.where(s < 2, np.inf, LOGITS), 5, s <= t - 2),
    ),
    "top p": (top_p(0.7, N), most(LOGITS, 0.7) & (s <= t)),
    "indexer": (top_k(6, by_index(INDEX_K)), best(indexed(INDEX_K), 6, s <= t)),
    "pooled keys": (
        top_k(2, score(k=pool(4))) | tail(4),
        best(pools(LOGITS, 4, 3).mean(-1), 2, s <= t, 4) | (s <= t) & (s >= (t + 1) // 4 * 4),
    ),
    "gated pools": (
        top_k(3, by_index(pool(2, INDEX_K, "softmax", gate=GATE, bias=BIAS))),
        best(indexed((softmax(pools(GATE, 2) + BIAS, 2) * pools(INDEX_K, 2)).sum(2)), 3, s <= t, 2),
    ),
    "pooled scores": (
        top_k(2, pool(3, score(groups=2), "max")),
        best(pools(LOGITS[:, :, ::2] + LOGITS[:, :, 1::2], 3, 3).max(-1), 2, s <= t, 3).repeat(
            2, 2
        ),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_patterns(name):
    pattern, kept = CASES[name]
    np.testing.assert_allclose(attention(q, k, v, pattern), dense(kept), atol=1e-5)


def test_options():
    latent, sinks, bias = normal(B, N, D), normal(H), patterns.table(normal(H, N))
    out = attention(
        q,
        latent,
        latent,
        causal(),
        score_mod=lambda x, b, h, i, j: x + bias[h, j],
        scale=0.25,
        sinks=sinks.astype(np.float16),
        value_dim=3,
    )
    logits = np.einsum("bshd,bnd->bshn", q, latent) * 0.25 + bias.array
    expected = dense(s <= t, logits, latent[:, :, None, :3], sinks.astype(np.float16).astype(float))
    np.testing.assert_allclose(out, expected, atol=1e-5)


def test_a_selection_can_be_read_and_used_again():
    pattern, kept = CASES["pooled keys"]
    chosen, counts = sparse_attn.select(q, k, pattern)
    np.testing.assert_array_equal(counts, kept.sum(-1))
    np.testing.assert_allclose(attention(q, k, v, indices(chosen)), dense(kept), atol=1e-5)


def test_printed_ir_is_a_program():
    pattern, kept = CASES["streaming"]
    for ir in pattern.ir, pattern.bind(q, k, v, scale=D**-0.5).ir:
        out = sparse_attn.Program.from_text(ir)(q, k, v).out
        np.testing.assert_allclose(out, dense(kept), atol=1e-5)


def test_printed_cuda():
    assert "wgmma" in window(64).cuda("sm_90a")
    assert "__global__" in sparse_attn.builtin.causal.bind(q, k, v).cuda("sm_80")
    with pytest.raises(sparse_attn.Error, match="--help"):
        window(64).cuda("--help")


@pytest.mark.parametrize("name", ["streaming", "documents", "blocks", "function", "gated pools"])
def test_pictures(name):
    pattern, kept = CASES[name]
    mean = np.broadcast_to(kept, (B, S, H, N))[1, :, 2].sum(-1).mean()
    assert f"({mean:.1f} keys a query)" in pattern.bind(q, k, v).draw(batch=1, head=2).text
    png = pattern._repr_png_()
    assert (png[:4], struct.unpack(">2I", png[16:24])) == (b"\x89PNG", (520, 520))


def test_a_pattern_alone_is_drawn_at_a_length_that_shows_it():
    assert "4096 queries down, 4096 keys across" in repr((causal() & window(1024)).draw())
    assert "(4.0 keys a query)" in top_k(4).draw(10, 100).text
    assert repr(causal() & window(9) | top_p(0.5, 3)).endswith("((causal & window) | top_p)>")


def test_built_in_functions_have_signatures_and_stubs():
    function = sparse_attn.builtin.sliding_window
    np.testing.assert_allclose(function(q, k, v=v, window=N).out, dense(s <= t), atol=1e-5)
    assert list(inspect.signature(function).parameters)[:5] == ["q", "k", "v", "window", "scale"]
    stubs = Path(sparse_attn.__file__).with_name("builtin.pyi").read_text()
    assert all(f"\n{name}: _{name}\n" in stubs for name in sparse_attn.programs())
    with pytest.raises(AttributeError, match="no program 'casual' is built in"):
        sparse_attn.builtin.casual  # noqa: B018


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: window(0), "'size' must be at least 1, got 0"),
        (lambda: window("4) // "), "'size' must be an integer, got str"),
        (lambda: tail(2.0), "'stride' must be an integer, got float"),
        (lambda: pool(4, kind="mean %q"), "'kind' must be 'mean', 'max' or 'softmax'"),
        (lambda: pool(4, gate=GATE), "'gate'"),
        (lambda: top_p(1.5, 4), "'p' must be a number above 0 and at most 1"),
        (lambda: top_k(4, causal()), "'by' must be a Scores, got Pattern"),
        (lambda: patterns.documents(IDS[0]), r"'ids' must be \[B, N\], got shape \[22\]"),
        (lambda: patterns.documents(SCORES), "'ids' must hold ints, got float32"),
        (lambda: causal() and window(3), "combine patterns with & and |"),
        (lambda: causal() & (lambda b, h, i, j: i > j), r"wrap a function in mask\(\)"),
        (lambda: mask(lambda b, h, i, j: IDS[b, j] > 0), r"sparse_attn.patterns.table\(\)"),
        (lambda: attention(q, k, v, "causal"), "'pattern' must be a Pattern, got str"),
        (lambda: attention(q, k, v, scale="1"), "'scale' must be a number"),
        (lambda: causal().bind(q, k, v, scale="1) //"), "'scale' must be a number"),
        (lambda: attention(q, k, v, patterns.documents(IDS[:, 1:])), "axis 1 of input 'ids'"),
        (lambda: attention(q, k, v, patterns.documents(IDS << 32)), "'ids'.*32 bits"),
        (lambda: attention(q, k, v, top_k(2, among=top_k(4))), "not valid.*among"),
        (lambda: sparse_attn.select(q, k, causal()), "not valid.*list"),
        (lambda: causal().draw(0), "'queries' must be at least 1"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(sparse_attn.Error, match=message):
        build()
