"""The attention layers of DeepSeek V4.

A sequence's first call runs a built-in program. Later ones have only the cached entries and the
last few tokens, and read both through one list.
"""

from typing import Any

import torch
from torch import Tensor

from sparse_attn import _calls, builtin, patterns
from sparse_attn._program import Program
from sparse_attn.transformers._compressed_cache import CompressedLayer, Step
from sparse_attn.transformers._layout import Layout, layout_of
from sparse_attn.transformers._rotary import rotate

_COMPRESS = Program.from_text("""
sparse_attn.program @compress version 1
    dims(B, N, C, D)
    params(pool: int, eps: real)
    inputs(%x: float[B, N, C], %gate: float[B, N, C], %bias: f32[pool, C], %norm: f32[D]) {
  %pooled = pool softmax %x gate(%gate) bias(%bias) stride(pool) window(C / D * pool) split
  %entries = rms_norm %pooled weight(%norm) eps(eps)
  return entries = %entries
}
""")
_CHOOSE = Program.from_text("""
sparse_attn.program @choose_entries version 1
    dims(B, S, N, H, D)
    params(budget: int, index_fp8: int)
    inputs(%q: float[B, S, H, D], %entries: float[B, N, D], %weights: f32[B, S, H],
           %complete: i32[B, S]) {
  %scores = score %q, %entries weights(%weights) fp8(index_fp8)
      activation(%x, %batch, %head, %t, %entry) {
    %zero = arith.constant 0.0 : f32
    %relu = arith.maximumf %x, %zero : f32
    yield %relu : f32
  }
  %past = mask(%batch, %head, %t, %entry) {
    %first_query = value(N - S) : i32
    %query = arith.subi %t, %first_query : i32
    %count = read %complete[%batch, %query] : i32
    %visible = arith.cmpi slt, %entry, %count : i32
    yield %visible : i1
  }
  %chosen = top_k %scores k(budget) among(%past)
  %indices, %counts = list %chosen
  return indices = %indices
}
""")


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return rotate(x, cos, sin, True, x.shape[-1] - 2 * cos.shape[-1])


def _tables(layer: Any, positions: Tensor) -> tuple[Tensor, Tensor]:
    like = positions.new_empty(0, dtype=torch.float32)
    cos, sin = layer.compressor.rotary_emb(like, position_ids=positions, layer_type="compress")
    return cos, sin


def _pooling(part: Any, hidden: Tensor) -> list[Tensor]:
    """What a compressor or an indexer pools, its gate, its bias and its norm."""
    return [part.kv_proj(hidden), part.gate_proj(hidden), part.position_bias, part.kv_norm.weight]


def _cache_entries(layer: Any, step: Step, poolings: list[list[Tensor]]) -> list[Tensor]:
    """Pools what the step's tokens complete, and gives all entries of each pooling."""
    pool = layer.compressor.compress_rate
    overlap = poolings[0][0].shape[2] // layer.head_dim - 1
    numbers, rows = step.pools(pool, overlap)
    tables, fresh = _tables(layer, numbers * pool), []
    for place, (*_, bias, norm) in enumerate(poolings):
        x, gate = rows[1 + 2 * place : 3 + 2 * place]
        parameters = {"pool": pool, "eps": layer.config.rms_norm_eps}
        normed = _COMPRESS(x, gate, bias.float(), norm.float(), **parameters).entries
        fresh.append(_rotate(normed, *tables))
    return step.add_entries(pool, numbers, fresh)


def _begin(
    layer: Any, layout: Layout, inputs: list[Tensor], pooled: list[Tensor], **selecting: int
) -> Tensor:
    positions = torch.arange(max(layout.longest, 1), device=inputs[0].device)[None]
    return layout.run(
        builtin.deepseek_v4_csa if selecting else builtin.deepseek_v4_hca,
        [*inputs, layer.sinks, *pooled, *(x[0] for x in _tables(layer, positions))],
        pool=layer.compressor.compress_rate,
        window=layer.sliding_window,
        eps=layer.config.rms_norm_eps,
        scale=layer.scaling,
        **selecting,
    )["out"]


def _continue(
    layer: Any, step: Step, q: Tensor, entries: list[Tensor], index: list[Tensor], **selecting: int
) -> Tensor:
    kv, keys = step.rows[0], step.window(layer.sliding_window)
    if entries:
        complete = ((step.positions + 1) // layer.compressor.compress_rate).int()
        if selecting:
            chosen = _CHOOSE(index[0], entries[1].detach(), index[1], complete, **selecting).indices
        else:
            every = torch.arange(entries[0].shape[1], device=q.device, dtype=torch.int32)
            chosen = every.where(every < complete[..., None], -1)
        keys = torch.cat([keys, (chosen + kv.shape[1]).where(chosen >= 0, -1)], 2)
        kv = torch.cat([kv, entries[0]], 1)
    listed = patterns.indices(keys)
    return patterns.attention(q, kv, kv, listed, sinks=layer.sinks, scale=layer.scaling)


def forward(
    layer: Any,
    index_fp8: bool,
    hidden_states: Tensor,
    position_embeddings: dict[str, tuple[Tensor, Tensor]],
    position_ids: Tensor | None = None,
    attention_mask: Any = None,
    past_key_values: Any = None,
    **_: Any,
) -> tuple[Tensor, None]:
    hidden, cache, compressor = hidden_states, past_key_values, layer.compressor
    layout = layout_of(layer, hidden, attention_mask, cache)
    if compressor is None:
        cos, sin = position_embeddings["main"]
    else:  # Entries are rotated by their place in the sequence, so tokens must be too.
        cos, sin = _tables(layer, layout.positions.to(hidden.device))
    low_q = layer.q_a_norm(layer.q_a_proj(hidden))
    q = layer.q_b_proj(low_q).unflatten(2, (-1, layer.head_dim))
    q = _rotate(layer.q_b_norm(q).to(q.dtype), cos, sin)
    kv = _rotate(layer.kv_norm(layer.kv_proj(hidden)), cos, sin).to(q.dtype)

    poolings = [] if compressor is None else [_pooling(compressor, hidden)]
    pooled = [x for pooling in poolings for x in pooling]
    index, selecting = [], {}
    if indexer := getattr(compressor, "indexer", None):
        with torch.no_grad():
            index_q = _rotate(
                indexer.q_b_proj(low_q).unflatten(2, (-1, indexer.head_dim)), cos, sin
            )
            factor = indexer.scorer.weights_scaling * indexer.scorer.softmax_scale
            index = [index_q.to(q.dtype), indexer.scorer.weights_proj(hidden).float() * factor]
            poolings.append([x.detach() for x in _pooling(indexer, hidden)])
        pooled += [index[0], poolings[1][0], index[1], *poolings[1][1:]]
        selecting = {"budget": indexer.index_topk, "index_fp8": int(index_fp8)}

    if cache is not None:
        kept = max(layer.sliding_window, 2 * compressor.compress_rate if compressor else 0)
        new = [kv, *(x.to(q.dtype) for pooling in poolings for x in pooling[:2])]
        step = Step(CompressedLayer.of(cache, layer.layer_idx), layout, new, kept)
        entries = _cache_entries(layer, step, poolings) if poolings else []

    # Keys are also values, so the output's rotation is undone.
    if layout.keys > layout.queries:
        out = _rotate(_continue(layer, step, q, entries, index, **selecting), cos, -sin)
    elif compressor is None:
        recent, options = patterns.window(layer.sliding_window), {"scale": layer.scaling}
        program, inputs, numbers = _calls.attention(q, kv, kv, recent, sinks=layer.sinks, **options)
        out = _rotate(layout.run(program, inputs, **numbers)["out"], cos, -sin)
    else:
        out = _begin(layer, layout, [q, kv], pooled, **selecting)
    grouped = layer.o_a_proj(out.flatten(2).unflatten(2, (layer.config.o_groups, -1)))
    return layer.o_b_proj(grouped.flatten(2)), None
