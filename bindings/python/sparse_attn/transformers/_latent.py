"""The attention layers of GLM5-next, DeepSeek V3.2 and GLM-5.

The keys' up-projection moves into the queries and the values' follows the attention, so all heads
read one latent record a token, and the cache holds only that.
"""

from typing import Any

import torch
from torch import Tensor

from sparse_attn import _calls, builtin, patterns
from sparse_attn._error import Error
from sparse_attn.transformers._layout import Layout, layout_of
from sparse_attn.transformers._rotary import by_pair, rotate


def _multiply(x: Tensor, matrices: Tensor) -> Tensor:
    out = x.new_empty(*x.shape[:2], matrices.shape[2])
    torch.bmm(x.transpose(0, 1), matrices, out=out.transpose(0, 1))
    return out


class _ByHead(torch.autograd.Function):  # type: ignore[misc]
    """[T, H, I] times [H, I, O]. `einsum` would put the heads outermost, which costs copies."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrices: Tensor) -> Tensor:
        ctx.save_for_backward(x, matrices)
        return _multiply(x, matrices)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x, matrices), wanted = ctx.saved_tensors, ctx.needs_input_grad
        return (
            _multiply(upstream, matrices.mT) if wanted[0] else None,
            torch.bmm(x.permute(1, 2, 0), upstream.transpose(0, 1)) if wanted[1] else None,
        )


def _by_head(x: Tensor, matrices: Tensor) -> Tensor:
    return _ByHead.apply(x.flatten(0, 1), matrices.to(x.dtype)).unflatten(0, x.shape[:2])


def _matrix(projection: Any, like: Tensor) -> Tensor:
    """An adapted, quantised, sharded or offloaded weight is read by projecting the identity."""
    if type(projection) is torch.nn.Linear:
        weight, hooked = (
            projection.weight,
            projection._forward_hooks or "forward" in vars(projection),
        )
        if type(weight) is torch.nn.Parameter and not hooked and not projection._forward_pre_hooks:
            return weight
    return projection(torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)[None])[0].T


@torch.no_grad()  # type: ignore[untyped-decorator]
def _index(layer: Any, hidden: Tensor, low_q: Tensor, tables: Any, cache: Any) -> list[Tensor]:
    """index_q, index_k and index_weights, and for pools index_gate and index_bias."""
    indexer = layer.indexer
    q = indexer.wq_b(low_q).unflatten(2, (-1, indexer.head_dim))
    k = indexer.k_norm(indexer.wk(hidden)).to(q.dtype)
    weights = indexer.weights_proj(hidden.to(indexer.weights_proj.weight.dtype)).float()
    weights = weights * (indexer.n_heads**-0.5 * indexer.softmax_scale)
    pooled = hasattr(indexer, "index_kpool")
    if pooled:
        k = torch.cat([k, torch.nn.functional.linear(hidden, indexer.index_kpool_compress_gate)], 2)
    else:
        interleaved = layer.config.model_type == "glm_moe_dsa"
        q, k = (rotate(x, *by_pair(tables), interleaved) for x in (q, k))
    if cache is not None:
        k = cache.update_indexer(k, layer.layer_idx)
    if not pooled:
        return [q, k, weights]
    k, gate = k.chunk(2, 2)
    return [q, k, weights, gate, indexer.index_kpool_compress_ape.detach()]


def _choose_pools(layout: Layout, indexer: Any, index: list[Tensor], fp8: bool) -> Tensor:
    """GLM5-next's choice, without the tail."""
    q, k, weights, gate, bias = index
    pools = patterns.pool(indexer.index_kpool, k, "softmax", gate=gate, bias=bias)
    scores = patterns.score(q, pools, weights=weights, activation=torch.relu, fp8=fp8)
    best = patterns.top_k(indexer.index_topk // indexer.index_kpool, scores)
    program, inputs, parameters = _calls.select(q, k, best)
    return layout.run(program, inputs, **parameters)["indices"]


def _attend(
    layer: Any, index_fp8: bool, hidden: Tensor, tables: Any, mask: Any, cache: Any, chosen: Any
) -> tuple[Tensor, Tensor]:
    layout = layout_of(layer, hidden, mask, cache)
    indexer, plain, rank = layer.indexer, layer.qk_nope_head_dim, layer.kv_lora_rank
    if indexer is None and chosen is None:
        raise Error("a layer without an indexer needs an earlier layer's 'prev_topk_indices'")

    low_q = layer.q_a_layernorm(layer.q_a_proj(hidden))
    q = layer.q_b_proj(low_q).unflatten(2, (-1, layer.qk_head_dim))
    compressed = layer.kv_a_proj_with_mqa(hidden)
    kv = layer.kv_a_layernorm(compressed[..., :rank]).to(q.dtype)
    up = _matrix(layer.kv_b_proj, kv).unflatten(0, (-1, plain + layer.v_head_dim))
    if layer.qk_rope_head_dim:
        (q, q_rotary), (cos, sin) = q.split([plain, layer.qk_rope_head_dim], 3), by_pair(tables)
        q = torch.cat([_by_head(q, up[:, :plain]), rotate(q_rotary, cos, sin, True)], 3)
        kv = torch.cat([kv, rotate(compressed[..., rank:], cos, sin, True)], 2)
    else:
        q = _by_head(q, up[:, :plain])
    if cache is not None:
        kv = cache.update(kv[:, None], kv[:, None, :, :0], layer.layer_idx)[0][:, 0]

    program, parameters, rest = builtin.sparse_mla, {"value_dim": rank}, [chosen]
    if indexer is not None:
        rest = _index(layer, hidden, low_q, tables, cache)
        selecting = {"budget": indexer.index_topk, "index_fp8": int(index_fp8)}
        if not hasattr(indexer, "index_kpool"):
            program, parameters = builtin.deepseek_v32, parameters | selecting
        elif indexer.index_kpool_always_select_tail:
            program, parameters = builtin.glm5_next, selecting | {"pool": indexer.index_kpool}
        else:
            rest = [chosen := _choose_pools(layout, indexer, rest, index_fp8)]
    outputs = layout.run(program, [q, kv, *rest], scale=layer.scaling, **parameters)
    out = _by_head(outputs["out"], up[:, plain:].mT)
    return layer.o_proj(out.flatten(2)), outputs.get("indices", chosen)


def glm5_next(
    layer: Any,
    index_fp8: bool,
    hidden_states: Tensor,
    attention_mask: Any = None,
    past_key_values: Any = None,
    prev_topk_indices: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None, Tensor | None]:
    out, chosen = _attend(
        layer, index_fp8, hidden_states, None, attention_mask, past_key_values, prev_topk_indices
    )
    return out, None, chosen if layer.next_skip_topk else None


def glm_moe_dsa(
    layer: Any,
    index_fp8: bool,
    hidden_states: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    attention_mask: Any = None,
    past_key_values: Any = None,
    position_ids: Tensor | None = None,
    prev_topk_indices: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None, Tensor]:
    given = position_embeddings, attention_mask, past_key_values, prev_topk_indices
    out, chosen = _attend(layer, index_fp8, hidden_states, *given)
    return out, None, chosen


def deepseek_v32(*arguments: Any, **keywords: Any) -> tuple[Tensor, None]:
    return glm_moe_dsa(*arguments, **keywords)[:2]
