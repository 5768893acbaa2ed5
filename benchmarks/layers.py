"""The programs that choose their keys, as dense PyTorch in f64, for some of the queries.

Choosing and attending are apart, so that attention can be checked on a contender's own lists.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from benchmarks import rowwise
from benchmarks.reference import TOLERANCE, Problem, softmax
from benchmarks.selection import Ranking

#: The rounding of scores that are sums of exact products.
SUM_ROUNDING = 4 * TOLERANCE[torch.float32]
#: An FP8 product keeps fewer bits, and a pooled key's last bit can move it a whole step of e4m3.
FP8_ROUNDING = {"tokens": 5e-3, "pools": 5e-2}

#: `out` and `lse`.
Attention = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Layer:
    """Sets are bool [B, rows, X, entries], where X is 1 or the number of lists that a query has."""

    #: Of the set that `keys` gives.
    attend: Callable[[Tensor], Attention]
    ranking: Ranking
    #: How many keys a chosen entry stands for, and the keys that are read besides, [rows, 1, N].
    stride: int = 1
    tail: Tensor | None = None

    def keys(self, chosen: Tensor) -> Tensor:
        if self.tail is None:
            return chosen
        tokens = chosen.repeat_interleave(self.stride, -1)
        missing = self.tail.shape[-1] - tokens.shape[-1]
        return torch.nn.functional.pad(tokens, (0, missing)) | self.tail

    def chosen(self, keys: Tensor) -> Tensor:
        """The inverse of `keys`, if it has one."""
        if self.tail is None:
            return keys
        return (keys & ~self.tail)[..., :: self.stride][..., : self.ranking.scores.shape[-1]]


class _Queries:
    """Some of a problem's queries."""

    def __init__(self, problem: Problem, rows: Tensor) -> None:
        self.problem, self.rows = problem, rows
        self.inputs, self.given = problem.inputs, problem.parameters
        tokens = problem.keys.shape[1]
        self.positions = rows + problem.first_position
        self.t = self.positions[:, None, None]
        self.s = torch.arange(tokens, device=rows.device)
        self.q = self["q"]
        self.scale = self.given.get("scale", self.q.shape[3] ** -0.5)

    def __getitem__(self, name: str) -> Tensor:
        return self.problem.of_queries(name, self.rows)

    def complete(self, stride: int) -> Tensor:
        """The pools that end at the query or before it."""
        return self.s[stride - 1 :: stride] <= self.t

    def since(self, first: Tensor) -> Tensor:
        return (first <= self.s) & (self.s <= self.t)

    def tail(self, stride: int) -> Tensor:
        return self.since((self.t + 1) // stride * stride)

    def finish_pools(self, pools: Tensor, weight: Tensor, interleaved: bool) -> Tensor:
        """Normalises them, and rotates each by the position of its first token."""
        first = self.s[:: self.given["pool"]][: pools.shape[1]]
        normed = rowwise.rms_norm(pools, weight, self.given["eps"])
        cos, sin = self.inputs["cos"][first], self.inputs["sin"][first]
        return rowwise.rope(normed, cos, sin, interleaved)

    def attend_qkv(self, keep: Tensor) -> Attention:
        return self.attend(self.inputs["k"], self.inputs["v"], keep)

    def attend(self, k: Tensor, v: Tensor, keep: Tensor) -> Attention:
        x = _products(self.q, k) * self.scale
        keep = keep.repeat_interleave(x.shape[2] // keep.shape[-2], -2)
        weights, lse = softmax(x.masked_fill(~keep, -torch.inf), self.inputs.get("sinks"))
        weights = weights.unflatten(2, (v.shape[2], -1))
        return torch.einsum("bigjn,bngd->bigjd", weights, v.double()).flatten(2, 3), lse

    def rank(
        self, scores: Tensor, among: Tensor, k: int, pooled: bool, p: float | None = None
    ) -> Ranking:
        rounding = 4 * TOLERANCE[self.inputs["q"].dtype] if pooled else SUM_ROUNDING
        if self.given.get("index_fp8"):
            rounding = FP8_ROUNDING["pools" if pooled else "tokens"]
        return Ranking(scores.detach().masked_fill(~among, -torch.inf), k, p, rounding)


def _products(q: Tensor, k: Tensor) -> Tensor:
    """[B,R,H,D] and [B,N,G,D] give [B,R,H,N]."""
    grouped = q.double().unflatten(2, (k.shape[2], -1))
    return torch.einsum("bigjd,bngd->bigjn", grouped, k.double()).flatten(2, 3)


def index_scores(q: Tensor, k: Tensor, weights: Tensor | None, fp8: bool) -> Tensor:
    """[B,R,1,P]."""
    if fp8:
        q, k = rowwise.through_fp8(q), rowwise.through_fp8(k)
    active = _products(q, k[:, :, None]).relu()
    return (active if weights is None else active * weights[..., None]).sum(2, keepdim=True)


def _indexed(x: _Queries, keys: Tensor) -> Tensor:
    return index_scores(x["index_q"], keys, x["index_weights"], x.given.get("index_fp8", False))


def _deepseek_v32(x: _Queries) -> Layer:
    kv = x.inputs["kv"][:, :, None]
    ranking = x.rank(_indexed(x, x.inputs["index_k"]), x.complete(1), x.given["budget"], False)
    return Layer(lambda keys: x.attend(kv, kv[..., : x.given["value_dim"]], keys), ranking)


def _glm5_next(x: _Queries) -> Layer:
    kv, r = x.inputs["kv"][:, :, None], x.given["pool"]
    pools = rowwise.gated_pool(*(x.inputs[f"index_{name}"] for name in ("k", "gate", "bias")))
    ranking = x.rank(_indexed(x, pools), x.complete(r), x.given["budget"] // r, True)
    return Layer(lambda keys: x.attend(kv, kv, keys), ranking, r, x.tail(r))


def _qwen4_exp(x: _Queries) -> Layer:
    given, r = x.inputs, x.given["pool"]
    pools = rowwise.mean_pool(given["index_k"], r)
    pools = x.finish_pools(pools, 1 + given["index_norm"], interleaved=False)
    scores = index_scores(x["index_q"], pools, None, x.given.get("index_fp8", False))

    def attend(keys: Tensor) -> Attention:
        out, lse = x.attend_qkv(keys)
        return out * x["gate"].double().sigmoid(), lse

    return Layer(attend, x.rank(scores, x.complete(r), x.given["budget"] // r, True), r, x.tail(r))


def _compress(x: _Queries, keys: str, prefix: str, overlap: bool) -> Tensor:
    gate, bias, norm = (x.inputs[f"{prefix}_{name}"] for name in ("gate", "bias", "norm"))
    pools = rowwise.gated_pool(x.inputs[keys], gate, bias, overlap)
    return x.finish_pools(pools, norm, interleaved=True)


def _deepseek_v4(x: _Queries, ranking: Ranking, overlap: bool) -> Layer:
    kv = torch.cat([x.inputs["kv"], _compress(x, "pool_kv", "pool", overlap)], 1)[:, :, None]

    def attend(entries: Tensor) -> Attention:
        recent = x.since(x.t - x.given["window"] + 1).expand(len(entries), -1, -1, -1)
        out, lse = x.attend(kv, kv, torch.cat([recent, entries], -1))
        cos, sin = (x.inputs[name][x.positions.clamp(min=0)] for name in ("cos", "sin"))
        return rowwise.rope(out, cos, -sin, interleaved=True), lse

    return Layer(attend, ranking)


def _deepseek_v4_csa(x: _Queries) -> Layer:
    scores = _indexed(x, _compress(x, "index_k", "index", overlap=True))
    ranking = x.rank(scores, x.complete(x.given["pool"]), x.given["budget"], True)
    return _deepseek_v4(x, ranking, overlap=True)


def _deepseek_v4_hca(x: _Queries) -> Layer:
    complete = x.complete(x.given["pool"])
    equal = x.q.new_zeros(len(x.q), *complete.shape, dtype=torch.float64)
    return _deepseek_v4(x, x.rank(equal, complete, len(x.s), True), overlap=False)


def _blocks(x: _Queries, scores: Tensor, pooled: bool, local: int = 1, first: int = 0) -> Layer:
    """The `local` blocks up to the query's own, the `first` ones, and the best others."""
    size = x.given["block"]
    block, own = x.s[: scores.shape[-1]], x.t // size
    scores = scores.masked_fill((block < first) | (block > own - local), torch.inf)
    ranking = x.rank(scores, block < own, x.given["blocks"] - 1, pooled)
    return Layer(x.attend_qkv, ranking, size, x.since(own * size))


def _minimax_m3(x: _Queries) -> Layer:
    products = _products(x["index_q"], x.inputs["index_k"][:, :, None])
    scores = rowwise.runs(products.movedim(3, 1), x.given["block"]).amax(2).movedim(1, 3)
    return _blocks(x, scores, False, local=x.given["local_blocks"])


def _moba(x: _Queries) -> Layer:
    return _blocks(x, _products(x.q, rowwise.mean_pool(x.inputs["k"], x.given["block"])), True)


def _nsa(x: _Queries) -> Layer:
    k, v = (rowwise.mean_pool(x.inputs[name], x.given["block"]) for name in "kv")
    pooled, pooled_lse = x.attend(k, v, x.complete(x.given["block"]))
    shares = (_products(x.q, k) * x.scale - pooled_lse[..., None]).exp()

    def attend(keys: Tensor) -> Attention:
        selected, lse = x.attend_qkv(keys)
        recent, _ = x.attend_qkv(x.since(x.t - x.given["window"] + 1))
        parts = {"pooled_gate": pooled, "selected_gate": selected, "window_gate": recent}
        return sum(out * x[gate].double().sigmoid()[..., None] for gate, out in parts.items()), lse

    scores = shares.unflatten(2, (k.shape[2], -1)).sum(3)
    return replace(_blocks(x, scores, True, local=2, first=1), attend=attend)


def _top_p_attention(x: _Queries) -> Layer:
    q = x["index_q"]
    scores = _products(q, x.inputs["index_k"]) * x.given.get("index_scale", q.shape[3] ** -0.5)
    ranking = x.rank(scores, x.complete(1), x.given["budget"], False, x.given["p"])
    return Layer(x.attend_qkv, ranking)


LAYERS: dict[str, Callable[[_Queries], Layer]] = {
    "deepseek_v32": _deepseek_v32,
    "deepseek_v4_csa": _deepseek_v4_csa,
    "deepseek_v4_hca": _deepseek_v4_hca,
    "glm5_next": _glm5_next,
    "minimax_m3": _minimax_m3,
    "moba": _moba,
    "nsa": _nsa,
    "qwen4_exp": _qwen4_exp,
    "top_p_attention": _top_p_attention,
}


def layer(problem: Problem, rows: Tensor) -> Layer:
    return LAYERS[problem.program](_Queries(problem, rows))
