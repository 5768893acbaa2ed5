"""Sparse latent attention under the names and arguments that other libraries give it."""

import math
from typing import Any

import torch
from torch import Tensor

from sparse_attn._error import Error
from sparse_attn.patterns import attention, indices

__all__ = ["cudnn_sparse_attention", "flash_mla_sparse_fwd"]

# A softmax this much sharper has a log-sum-exp within ln(ties) / _SHARP of the largest logit.
_SHARP = 2.0**16


def _check(name: str, x: Any, kind: str, *shape: int | str) -> None:
    if not isinstance(x, Tensor):
        raise Error(f"'{name}' must be a torch.Tensor, got {type(x).__name__}")
    sizes = zip(shape, x.shape, strict=False)
    if x.ndim != len(shape) or any(not isinstance(a, str) and a != b for a, b in sizes):
        raise Error(f"'{name}' must be [{', '.join(map(str, shape))}], got {list(x.shape)}")
    if x.is_floating_point() != (kind == "floats"):
        raise Error(f"'{name}' must hold {kind}, got {x.dtype}")


def _attend(
    names: tuple[str, str], q: Tensor, kv: Tensor, keys: Tensor, counts: Any, **options: Any
) -> tuple[Tensor, Tensor]:
    _check("q", q, "floats", "queries", "heads", "channels")
    _check(names[0], kv, "floats", "keys", 1, q.shape[2])
    _check(names[1], keys, "integers", q.shape[0], 1, "width")
    if counts is not None:
        _check("topk_length", counts, "integers", q.shape[0])
    listed = indices(keys[None, :, 0], None if counts is None else counts[None])
    records = kv[None, :, 0]
    out, lse = attention(q[None], records, records, listed, return_lse=True, **options)
    return out[0], lse[0]


def _flash_mla(
    q: Tensor, kv: Tensor, keys: Tensor, counts: Tensor | None, scale: float, width: int
) -> tuple[Tensor, Tensor]:
    return _attend(("kv", "indices"), q, kv, keys, counts, scale=scale, value_dim=width)


@torch.no_grad()  # type: ignore[untyped-decorator]
def flash_mla_sparse_fwd(
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    sm_scale: float,
    d_v: int = 512,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
    *,
    return_max_logits: bool = True,
) -> tuple[Tensor, Tensor | None, Tensor]:
    """FlashMLA's sparse prefill: q [S, H, D], kv [N, 1, D] and indices [S, 1, K], with no gradient.

    Gives out [S, H, d_v], and the largest logits and log-sum-exps [S, H], both without the sink.
    A query with no key gets 0, -inf and +inf. The largest logits cost a second pass over the keys.
    """
    out, lse = _flash_mla(q, kv, indices, topk_length, sm_scale, d_v)
    empty = lse.isneginf()
    if attn_sink is not None:
        _check("attn_sink", attn_sink, "floats", q.shape[1])
        out.mul_((lse - attn_sink).sigmoid().masked_fill(empty, 0)[..., None])
    largest = None
    if return_max_logits:
        largest = _flash_mla(q, kv, indices, topk_length, sm_scale * _SHARP, d_v)[1] / _SHARP
    return out, largest, lse.masked_fill(empty, math.inf)


def cudnn_sparse_attention(
    q: Tensor,
    kv_latent: Tensor,
    topk_indices: Tensor,
    softmax_scale: float,
    topk_length: Tensor | None = None,
    all_rows_nonempty: bool = False,
    valid_row_indices: Tensor | None = None,
) -> Tensor:
    """NeMo Automodel's: q [S, H, D], kv_latent [N, 1, D] and topk_indices [S, 1, K], with autograd.

    Gives [S, H, 512]. The last two arguments say which queries have keys, and are not needed.
    """
    names, lists = ("kv_latent", "topk_indices"), (topk_indices, topk_length)
    return _attend(names, q, kv_latent, *lists, scale=softmax_scale, value_dim=512)[0]
