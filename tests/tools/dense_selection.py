"""Pools, scores and selections in f64, with whole matrices: nothing here is the interpreter's."""

import numpy as np
from tensor_files import rounded


def normal(dtype, seed=0, **shapes):
    random = np.random.default_rng(seed)
    return {name: rounded(random.normal(size=shape), dtype) for name, shape in shapes.items()}


def normal_f32(seed=1, **shapes):
    """These stay f32 in a file of any float type."""
    return {name: x.astype(np.float32) for name, x in normal("f32", seed, **shapes).items()}


def rotary_tables(positions, pairs):
    angles = np.arange(positions)[:, None] * 100.0 ** -(np.arange(pairs) / pairs)
    return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)


def softmax(x, axis=-1):
    """A line of -inf gives zeros."""
    total = np.logaddexp.reduce(x, axis, keepdims=True)
    return np.exp(x - np.where(np.isneginf(total), 0, total))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def runs(x, size):
    """[B, N, ...] as [B, N // size, size, ...]."""
    count = x.shape[1] // size
    return x[:, : count * size].reshape(x.shape[0], count, size, *x.shape[2:])


def gated_pool(x, gate, bias):
    size = len(bias)
    return (softmax(runs(gate, size) + bias, 2) * runs(x, size)).sum(2)


def overlapping_pool(x, gate, bias):
    """The first half of the channels of the pool before, and the second half of its own."""
    size, half = len(bias), x.shape[-1] // 2

    def slots(pools, absent):
        before = np.concatenate([np.full_like(pools[:, :1], absent), pools[:, :-1]], 1)
        return np.concatenate([before[..., :half], pools[..., half:]], 2)

    return (softmax(slots(runs(gate, size) + bias, -np.inf), 2) * slots(runs(x, size), 0)).sum(2)


def rms_norm(x, weight=1, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight


def rope(x, cos, sin, positions, interleaved, channel=0):
    """Rotation as a product of complex numbers. Axis 1 of `x` has the positions."""
    pairs = np.arange(cos.shape[1])
    a = channel + (2 * pairs if interleaved else pairs)
    b = a + (1 if interleaved else len(pairs))
    turn = (cos.astype(np.float64) + 1j * sin)[np.maximum(positions, 0)]
    turned = (x[..., a] + 1j * x[..., b]) * (turn[:, None] if x.ndim == 4 else turn)
    y = x.copy()
    y[..., a], y[..., b] = turned.real, turned.imag
    return y


def to_fp8(x):
    x = x.astype(np.float32)
    scale = np.maximum(abs(x).max(-1, keepdims=True), np.float32(1e-4)) / np.float32(448)
    scaled = (x / scale).astype(np.float64)
    step = 2.0 ** (np.floor(np.log2(np.maximum(abs(scaled), 2.0**-6))) - 3)
    return np.rint(scaled / step) * step * scale


def index_scores(q, k, weights=None, fp8=False):
    """[B, S, P]"""
    if fp8:
        q, k = to_fp8(q), to_fp8(k)
    terms = np.maximum(np.einsum("bshd,bpd->bshp", q, k), 0)
    return (terms if weights is None else terms * weights[..., None]).sum(2)


def ranks(scores):
    """The place of each entry in top-k order. One that cannot be chosen is infinitely late."""
    places = np.argsort(-scores, -1, kind="stable").argsort(-1)
    return np.where(scores > -np.inf, places, np.inf)


def top_k(scores, k, among=True, forced=False):
    """A mask."""
    return ranks(np.where(among, np.where(forced, np.inf, scores), -np.inf)) < k


def top_p(scores, p, k, among=True, forced=False):
    """A mask."""
    scores = np.where(among, scores, -np.inf).astype(np.float64)
    ranked = np.where(forced & among, np.inf, scores)
    order = np.argsort(-ranked, -1, kind="stable")
    mass = np.take_along_axis(softmax(np.where(np.isfinite(scores), scores, -np.inf)), order, -1)
    before = np.take_along_axis(mass.cumsum(-1) - mass, order.argsort(-1), -1)
    return (ranks(ranked) < k) & ((before < p) | (p == 1) | (ranked == np.inf))


def expand(mask, size, tokens):
    padding = [(0, 0)] * (mask.ndim - 1) + [(0, tokens - mask.shape[-1] * size)]
    return np.pad(mask.repeat(size, -1), padding)


def as_list(mask, width):
    lists = np.full((*mask.shape[:-1], width), -1, np.int32)
    for row in np.ndindex(mask.shape[:-1]):
        (keys,) = np.nonzero(mask[row])
        lists[row][: len(keys)] = keys
    return lists
