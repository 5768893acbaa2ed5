"""The attention layer of Qwen4-Exp."""

from typing import Any

import torch
from torch import Tensor

from sparse_attn._program import Program
from sparse_attn.transformers._layout import layout_of
from sparse_attn.transformers._rotary import by_pair, rotate

# The built-in program, but that each pool names its row of the tables: images give every sequence
# angles of its own.
_PROGRAM = Program.from_text("""
sparse_attn.program @qwen4_exp version 1
    dims(B, S, N, H, G, D, Hi, Di, T, R)
    params(budget: int, pool: int, index_fp8: int, eps: real, scale: real)
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, D],
           %gate: float[B, S, H, D], %index_q: float[B, S, Hi, Di], %index_k: float[B, N, Di],
           %index_norm: f32[Di], %cos: f32[T, R], %sin: f32[T, R],
           %rows: i32[B, floordiv(N, pool)]) {
  %pooled = pool mean %index_k stride(pool)
  %normed = rms_norm %pooled weight(1 + %index_norm) eps(eps)
  %rotated = rope half_split %normed cos(%cos) sin(%sin) positions(%rows)
  %scores = score %index_q, %rotated fp8(index_fp8) activation(%x, %batch, %head, %t, %entry) {
    %zero = arith.constant 0.0 : f32
    %relu = arith.maximumf %x, %zero : f32
    yield %relu : f32
  }
  %past = causal
  %pools = top_k %scores k(budget / pool) among(%past)
  %chosen = expand %pools
  %recent = tail(pool)
  %keys = union %chosen, %recent
  %mixed, %lse = attend %q, %k, %v over(%keys) scale(scale)
  %out = gate (%mixed, %gate)
  return out = %out
}
""")


def forward(
    layer: Any,
    index_fp8: bool,
    hidden_states: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    attention_mask: Any = None,
    past_key_values: Any = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """The tables have a row for each key, cached or new."""
    hidden, cache, indexer = hidden_states, past_key_values, layer.indexer
    layout = layout_of(layer, hidden, attention_mask, cache)
    tables = [x.expand(layout.batch, -1, -1) for x in by_pair(position_embeddings)]
    cos, sin = (x[:, -layout.queries :] for x in tables)

    q, gate = layer.q_proj(hidden).unflatten(2, (-1, 2, layer.head_dim)).unbind(3)
    k, v = (x(hidden).unflatten(2, (-1, layer.head_dim)) for x in (layer.k_proj, layer.v_proj))
    q, k = rotate(layer.q_norm(q), cos, sin, False), rotate(layer.k_norm(k), cos, sin, False)
    with torch.no_grad():
        index = indexer.index_qk_proj(hidden).unflatten(2, (-1, indexer.index_head_dim))
        index_q = rotate(indexer.q_layernorm(index[:, :, :-1]), cos, sin, False)
        index_k = index[:, :, -1]
    if cache is not None:
        index_k = cache.update_indexer(index_k, layer.layer_idx)
        cached = cache.update(k.transpose(1, 2), v.transpose(1, 2), layer.layer_idx)
        k, v = (x.transpose(1, 2) for x in cached)

    pool, norm = indexer.compress_ratio, indexer.k_layernorm
    rows = layout.slots[:, ::pool][:, : layout.longest // pool].to(q.device, torch.int32)
    rotary = [x[:, : layout.keys].flatten(0, 1) for x in tables]
    outputs = layout.run(
        _PROGRAM,
        [q, k, v, gate, index_q, index_k, norm.weight.detach(), *rotary, rows],
        budget=indexer.token_budget,
        pool=pool,
        index_fp8=int(index_fp8),
        eps=norm.eps,
        scale=layer.scaling,
    )
    return layer.o_proj(outputs["out"].flatten(2)), None
