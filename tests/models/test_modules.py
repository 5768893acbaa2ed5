"""Each model's program against its layer in `transformers`, in f32, where selection drops keys."""

from dataclasses import replace

import pytest
import torch

import modules
from benchmarks import checks, layers, reference

LATENT = {
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "q_lora_rank": 48,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 24,
    "v_head_dim": 16,
    "index_n_heads": 16,
    "index_head_dim": 32,
    "index_topk": 32,
}
V4 = {
    "num_attention_heads": 8,
    "head_dim": 64,
    "q_lora_rank": 48,
    "o_lora_rank": 8,
    "sliding_window": 20,
    "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 16},
    "index_n_heads": 16,
    "index_head_dim": 32,
    "index_topk": 8,
}
MINIMAX = {
    "num_attention_heads": 8,
    "head_dim": 32,
    "index_head_dim": 32,
    "index_block_size": 8,
    "index_topk_blocks": 5,
}
#: What makes each layer small. A GPU runs the real sizes.
SMALL = {
    "glm5_next": LATENT,
    "deepseek_v32": LATENT | {"qk_rope_head_dim": 16},
    "glm_moe_dsa": LATENT | {"qk_rope_head_dim": 16},
    "qwen4_exp": {
        "num_attention_heads": 6,
        "head_dim": 64,
        "indexer_head_dim": 32,
        "indexer_budget": 32,
    },
    "deepseek_v4_csa": V4,
    "deepseek_v4_hca": V4,
    "minimax_m3": MINIMAX,
}
#: Inputs with a row for each query.
PER_QUERY = ("q", "index_q", "index_weights", "gate")


def last_queries(oracle, count):
    inputs = {
        name: x[:, -count:] if name in PER_QUERY else x for name, x in oracle.problem.inputs.items()
    }
    problem = replace(oracle.problem, inputs=inputs)
    return replace(
        oracle, problem=problem, keys=oracle.keys[:, -count:], out=oracle.out[:, -count:]
    )


def compare(backend, oracle):
    """Lists may differ only where scores tie at the cut. Where they are equal, outputs are too."""
    problem, same, dropping = oracle.problem, [], []
    torch.cuda.empty_cache()  # Of the module's run, since parallel workers share the card.
    outputs = backend.run(problem)
    for rows in reference.chunks(problem, None):
        layer = layers.layer(problem, rows)
        ours, theirs = checks.keys_of(layer, outputs, rows), oracle.keys[:, rows]
        checks.check_keys(layer, theirs)
        checks.check_keys(layer, ours)
        same.append((ours == theirs).all(-1).all(-1))
        dropping.append((layer.ranking.candidates.sum(-1) > layer.ranking.k).all(-1))
    same, dropping = torch.cat(same, 1), torch.cat(dropping, 1)
    if "indices" in outputs:  # Ties must not reduce this to a test of dense attention.
        assert (same & dropping).sum() > dropping.sum() / 2
    checks.compare(oracle.unfold(outputs["out"].double())[same], oracle.out[same], torch.float32)


@pytest.mark.parametrize("model", SMALL)
def test_agrees_with_its_module(backend, model):
    tokens, settings = backend.pick((131, SMALL[model]), (2503, {}))
    oracle = getattr(modules, model)(2, tokens, **settings)
    compare(backend, oracle)
    compare(backend, last_queries(oracle, tokens // 4))


def test_glm5_next_with_pools_of_16(backend):
    tokens, settings = backend.pick((131, LATENT), (2503, {}))
    compare(backend, modules.glm5_next(1, tokens, index_kpool=16, **settings))


def test_minimax_m3_with_three_local_blocks(backend):
    tokens, settings = backend.pick((131, MINIMAX), (2503, {}))
    compare(backend, modules.minimax_m3(1, tokens, index_local_blocks=3, **settings))
