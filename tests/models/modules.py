"""Each model's attention layer from `transformers`, and the problem that it amounts to.

The problem's inputs are the layer's own projections. Nothing here computes a score or a softmax.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from torch import Tensor

from benchmarks.reference import Problem
from recording import HIDDEN, Recording, additive


@dataclass
class Oracle:
    problem: Problem
    #: The keys that the layer chose, as bool [B, N, X, entries].
    keys: Tensor
    #: What it gave its output projection, and how the program's `out` becomes that.
    out: Tensor
    unfold: Callable[[Tensor], Tensor] = lambda out: out


def source_of(model):
    pytest.importorskip("transformers", minversion="5.17")
    return importlib.import_module(f"transformers.models.{model}.modeling_{model}")


def configure(kind, **settings):
    return kind(hidden_size=HIDDEN, attn_implementation="eager", **settings)


def sequence(B, N, window=None):
    """Hidden states, positions and a causal mask."""
    t = torch.arange(N)
    keep = (t <= t[:, None]) & (t[:, None] - t < (window or N))
    return torch.randn(B, N, HIDDEN), t.expand(B, N), additive(keep).expand(B, 1, N, N)


def latent(program, layer, seen, index_q, index_k, inputs=None, **parameters):
    """The keys' up-projection moves into the queries, and the values' follows the attention."""
    plain, heads, indexer = layer.qk_nope_head_dim, layer.num_heads, layer.indexer
    up = layer.kv_b_proj.weight.unflatten(0, (heads, -1))
    q, k = seen.attention.q, seen.attention.k
    folded = torch.einsum("bshd,hdc->bshc", q[..., :plain], up[:, :plain])
    factor = indexer.n_heads**-0.5 * indexer.softmax_scale
    inputs = {
        "q": torch.cat([folded, q[..., plain:]], -1),
        "kv": torch.cat([seen.outputs["kv_a_layernorm"], k[:, :, 0, plain:]], -1),
        "index_q": index_q,
        "index_k": index_k,
        "index_weights": seen.outputs["indexer.weights_proj"] * factor,
    } | (inputs or {})
    parameters |= {"budget": indexer.index_topk, "scale": seen.attention.scale}
    return Oracle(
        Problem(program, inputs, parameters),
        seen.attention.mask.transpose(1, 2),
        seen.inputs["o_proj"][0].unflatten(2, (heads, -1)),
        lambda out: torch.einsum("bshc,hdc->bshd", out, up[:, plain:].to(out.dtype)),
    )


def glm5_next(B, N, **settings):
    source = source_of("glm5_next")
    config = configure(source.Glm5NextTextConfig, **{"index_kpool": 4} | settings)
    layer = source.Glm5NextTextAttention(config, 0)
    hidden, _, _ = sequence(B, N)
    seen = Recording(source, layer, hidden, torch.ones(B, N, dtype=torch.bool))
    indexer = layer.indexer
    index_q = seen.outputs["indexer.wq_b"].unflatten(2, (indexer.n_heads, -1))
    pooling = {
        "index_gate": hidden @ indexer.index_kpool_compress_gate.T,
        "index_bias": indexer.index_kpool_compress_ape.data,
    }
    index_k = seen.outputs["indexer.k_norm"]
    return latent("glm5_next", layer, seen, index_q, index_k, pooling, pool=indexer.index_kpool)


def token_indexer(model, prefix, B, N, settings):
    source = source_of(model)
    config = configure(getattr(source, f"{prefix}Config"), **settings)
    layer = getattr(source, f"{prefix}Attention")(config, 0)
    hidden, positions, mask = sequence(B, N)
    tables = getattr(source, f"{prefix}RotaryEmbedding")(config)(hidden, positions)
    seen = Recording(source, layer, hidden, tables, mask)
    q = seen.outputs["indexer.wq_b"].unflatten(2, (config.index_n_heads, -1))
    k = seen.outputs["indexer.k_norm"][:, :, None]
    q, k = (
        torch.cat([rotated, x[..., config.qk_rope_head_dim :]], -1)
        for rotated, x in zip(seen.rotations[-1], (q, k), strict=True)
    )
    return latent("deepseek_v32", layer, seen, q, k[:, :, 0], value_dim=config.kv_lora_rank)


def deepseek_v32(B, N, **settings):
    return token_indexer("deepseek_v32", "DeepseekV32", B, N, settings)


def glm_moe_dsa(B, N, **settings):
    return token_indexer("glm_moe_dsa", "GlmMoeDsa", B, N, settings)


def qwen4_exp(B, N, **settings):
    source = source_of("qwen4_exp")
    real = {
        "num_attention_heads": 24,
        "indexer_n_heads": 4,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 128,
        "indexer_budget": 2048,
        "indexer_compress_ratio": 4,
        "rope_parameters": {"rope_theta": 1e4, "partial_rotary_factor": 0.25},
    }
    config = configure(source.Qwen4ExpTextConfig, **real | settings)
    layer = source.Qwen4ExpTextAttention(config, 0)
    hidden, positions, mask = sequence(B, N)
    tables = source.Qwen4ExpTextRotaryEmbedding(config)(hidden, positions.expand(3, B, N))
    seen = Recording(source, layer, hidden, tables, mask)
    by_head = (config.num_attention_heads, -1)
    cos, sin = (table[0].chunk(2, -1)[0] for table in tables)
    inputs = qkv(seen) | {
        "gate": seen.outputs["q_proj"].unflatten(2, by_head).chunk(2, -1)[1],
        "index_q": seen.rotations[0],
        "index_k": seen.outputs["indexer.index_qk_proj"][..., -config.indexer_head_dim :],
        "index_norm": layer.indexer.k_layernorm.weight.data,
        "cos": cos,
        "sin": sin,
    }
    parameters = {
        "budget": config.indexer_budget,
        "pool": config.indexer_compress_ratio,
        "eps": config.rms_norm_eps,
    }
    return Oracle(
        Problem("qwen4_exp", inputs, parameters),
        seen.attention.mask.transpose(1, 2),
        seen.inputs["o_proj"][0].unflatten(2, by_head),
    )


def qkv(seen):
    return {name: getattr(seen.attention, name) for name in "qkv"}


def deepseek_v4(program, kind, B, N, settings):
    source = source_of("deepseek_v4")
    config = configure(source.DeepseekV4Config, num_hidden_layers=1, layer_types=[kind], **settings)
    layer = source.DeepseekV4Attention(config, 0)
    hidden, positions, mask = sequence(B, N, config.sliding_window)
    cos, sin = source.DeepseekV4RotaryEmbedding(config)(hidden, positions, layer_type="compress")
    seen = Recording(source, layer, hidden, {"compress": (cos, sin)}, positions, mask)

    def compressor(path, keys, prefix):
        part = layer.get_submodule(path)
        return {
            keys: seen.outputs[f"{path}.kv_proj"],
            f"{prefix}_gate": seen.outputs[f"{path}.gate_proj"],
            f"{prefix}_bias": part.position_bias.data,
            f"{prefix}_norm": part.kv_norm.weight.data,
        }

    inputs = {"q": seen.attention.q, "kv": seen.attention.k[:, :N, 0], "sinks": layer.sinks.data}
    inputs |= {"cos": cos[0], "sin": sin[0]} | compressor("compressor", "pool_kv", "pool")
    parameters = {
        "pool": config.compress_rates[kind],
        "window": config.sliding_window,
        "eps": config.rms_norm_eps,
    }
    if program == "deepseek_v4_csa":
        scorer = layer.compressor.indexer.scorer
        weights = seen.outputs["compressor.indexer.scorer.weights_proj"]
        inputs |= compressor("compressor.indexer", "index_k", "index") | {
            "index_q": seen.inputs["compressor.indexer.scorer"][0],
            "index_weights": weights * scorer.weights_scaling * scorer.softmax_scale,
        }
        parameters["budget"] = config.index_topk
    return Oracle(
        Problem(program, inputs, parameters),
        seen.attention.mask[..., N:].transpose(1, 2),
        seen.inputs["o_a_proj"][0].reshape(seen.attention.q.shape),
    )


def deepseek_v4_csa(B, N, **settings):
    return deepseek_v4("deepseek_v4_csa", "compressed_sparse_attention", B, N, settings)


def deepseek_v4_hca(B, N, **settings):
    return deepseek_v4("deepseek_v4_hca", "heavily_compressed_attention", B, N, settings)


def minimax_m3(B, N, **settings):
    source = source_of("minimax_m3_vl")
    sparse = {"num_hidden_layers": 1, "layer_types": ["minimax_m3_sparse"]}
    config = configure(source.MiniMaxM3VLTextConfig, **sparse, **settings)
    layer = source.MiniMaxM3VLAttention(config, 0)
    hidden, positions, mask = sequence(B, N)
    tables = source.MiniMaxM3VLRotaryEmbedding(config)(hidden, positions)
    seen = Recording(source, layer, hidden, tables, mask)
    index_q, index_k = seen.rotations[-1]
    inputs = qkv(seen) | {"index_q": index_q.transpose(1, 2), "index_k": index_k[:, 0]}
    parameters = {
        "block": config.index_block_size,
        "blocks": config.index_topk_blocks,
        "local_blocks": config.index_local_blocks,
    }
    return Oracle(
        Problem("minimax_m3", inputs, parameters),
        seen.attention.mask[:, :: layer.num_key_value_groups].transpose(1, 2),
        seen.inputs["o_proj"][0].unflatten(2, (config.num_attention_heads, -1)),
    )
