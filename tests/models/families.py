"""Small random models of transformers, whose selections drop keys past 16 tokens."""

import copy

import pytest
import torch

transformers = pytest.importorskip("transformers", minversion="5.17")

VOCABULARY = 64
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "initializer_range": 0.15,
    "pad_token_id": 0,
    "eos_token_id": None,
    "moe_intermediate_size": 16,
    "num_experts_per_tok": 2,
}
# With few index heads, many scores would tie at the ReLU's zero.
INDEXER = {"index_n_heads": 24, "index_head_dim": 16}
LATENT = COMMON | INDEXER
LATENT |= {
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "q_lora_rank": 24,
    "kv_lora_rank": 16,
    "qk_nope_head_dim": 12,
    "v_head_dim": 8,
    "index_topk": 12,
    "intermediate_size": 32,
    "n_routed_experts": 2,
}
SPARSE = "deepseek_sparse_attention"


def glm5_next(**settings):
    text = LATENT | {
        "num_hidden_layers": 3,
        "layer_types": ["linear_attention", SPARSE, SPARSE],
        "indexer_types": ["full", "full", "shared"],
        "index_kpool": 4,
        "linear_head_dim": 8,
        "linear_num_heads": 2,
        "hc_mult": 2,
        "hc_sinkhorn_iters": 2,
    }
    widths = ("hidden_size", "out_hidden_size", "intermediate_size", "projection_intermediate_size")
    vision = {"depth": 1, "num_heads": 2, "patch_size": 2} | dict.fromkeys(widths, 32)
    config = transformers.Glm5NextConfig(text_config=text | settings, vision_config=vision)
    return transformers.Glm5NextForConditionalGeneration(config)


def deepseek_v32(**settings):
    settings = LATENT | {"num_hidden_layers": 2, "qk_rope_head_dim": 8} | settings
    return transformers.DeepseekV32ForCausalLM(transformers.DeepseekV32Config(**settings))


def glm_moe_dsa(**settings):
    layers = {"num_hidden_layers": 3, "indexer_types": ["full", "shared", "shared"]}
    settings = LATENT | layers | {"qk_rope_head_dim": 8} | settings
    return transformers.GlmMoeDsaForCausalLM(transformers.GlmMoeDsaConfig(**settings))


def qwen4_exp(**settings):
    own = {
        "num_hidden_layers": 2,
        "layer_types": ["linear_attention", "qwen_sparse_attention"],
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "rope_parameters": {
            "rope_theta": 100.0,
            "partial_rotary_factor": 0.5,
            "mrope_section": [2, 1, 1],
        },
        "indexer_n_heads": 24,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 16,
        "indexer_budget": 12,
        "indexer_compress_ratio": 4,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
        "num_experts": 2,
        "shared_expert_intermediate_size": 16,
        "hc_count": 2,
        "hc_lowrank": 4,
    }
    config = transformers.Qwen4ExpTextConfig(**COMMON | own | settings)
    return transformers.Qwen4ExpForCausalLM(config)


def deepseek_v4(**settings):
    rates = {"compressed_sparse_attention": 4, "heavily_compressed_attention": 8}
    own = {
        "num_hidden_layers": 3,
        "layer_types": ["sliding_attention", *rates],
        "mlp_layer_types": ["moe"] * 3,
        "compress_rates": rates,
        "num_attention_heads": 2,
        "head_dim": 16,
        "partial_rotary_factor": 0.5,
        "q_lora_rank": 24,
        "o_groups": 2,
        "o_lora_rank": 8,
        "sliding_window": 6,
        "index_topk": 3,
        "n_routed_experts": 2,
        "hc_mult": 2,
        "hc_sinkhorn_iters": 2,
    }
    config = transformers.DeepseekV4Config(**COMMON | INDEXER | own | settings)
    return transformers.DeepseekV4ForCausalLM(config)


FAMILIES = {f.__name__: f for f in (glm5_next, deepseek_v32, glm_moe_dsa, qwen4_exp, deepseek_v4)}


def shaken(model):
    """Biases, sinks and norms start as constants, which would hide their misuse."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.numel() > 1 and parameter.std() == 0:
                parameter += 0.2 * torch.randn_like(parameter)
    return model.eval()


def stock_and_switched(family, **settings):
    from sparse_attn.transformers import enable

    stock = shaken(FAMILIES[family](**settings))
    return stock, enable(copy.deepcopy(stock))


def tokens(batch, length):
    return torch.randint(1, VOCABULARY, (batch, length))


def assert_close(actual, expected, name=""):
    """Whole models in f32: both sides round, in every layer."""
    error = (actual - expected).double().norm() / (expected.double().norm() + 1e-6)
    assert error < 1e-4, f"{name} differs by {error:.1e}"


def gradients(model, logits, weights):
    model.zero_grad()
    (logits * weights).sum().backward()
    return {name: x.grad for name, x in model.named_parameters() if x.grad is not None}


def assert_same_gradients(actual, expected):
    assert actual.keys() == expected.keys()
    largest = max(x.norm() for x in expected.values())
    for name, x in expected.items():
        # Some cancel, and leave only the rounding of the others.
        assert (actual[name] - x).norm() < 2e-4 * x.norm() + 1e-6 * largest, name
