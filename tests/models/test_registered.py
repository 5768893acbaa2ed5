"""Patterns as the attention of ordinary models, against eager attention under the same mask."""

import copy

import pytest
import torch

import families
import sparse_attn
from families import assert_close, assert_same_gradients, gradients, shaken, tokens
from families import transformers as hf
from recording import additive
from sparse_attn.patterns import causal, mask, prefix, top_k, window
from sparse_attn.transformers import register

pytestmark = pytest.mark.usefixtures("in_process")
LENGTH = 29
SIZES = {
    "vocab_size": families.VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.15,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 32}
SETTINGS = {
    "gpt2": {},
    "llama": GROUPED,
    "gemma2": GROUPED | {"sliding_window": 7, "attn_logit_softcapping": 0.5},
    "gpt_oss": GROUPED | {"sliding_window": 7, "num_local_experts": 2, "num_experts_per_tok": 2},
    "bert": {"intermediate_size": 32},
}


def eager_and_ours(kind, pattern=None, **options):
    auto = hf.AutoModelForMaskedLM if kind == "bert" else hf.AutoModelForCausalLM
    config = hf.AutoConfig.for_model(kind, **SIZES | SETTINGS[kind])
    eager = shaken(auto.from_config(config, attn_implementation="eager"))
    ours = copy.deepcopy(eager)
    ours.set_attn_implementation(register("under_test", pattern, **options))
    return eager, ours


def generate(model, ids, **arguments):
    options = {"return_dict_in_generate": True, "output_logits": True, "do_sample": False}
    return torch.stack(model.generate(ids, max_new_tokens=6, **options, **arguments).logits, 1)


@pytest.mark.parametrize("kind", SETTINGS)
def test_no_pattern_is_the_models_own_attention(kind):
    eager, ours = eager_and_ours(kind)
    ids, real = tokens(2, LENGTH), torch.ones(2, LENGTH, dtype=torch.bool)
    assert_close(ours(ids).logits, eager(ids).logits)
    real[1, :26] = False
    expected, actual = (model(ids, attention_mask=real).logits[real] for model in (eager, ours))
    assert_close(actual, expected)
    weights = torch.randn_like(expected)
    assert_same_gradients(gradients(ours, actual, weights), gradients(eager, expected, weights))
    if kind != "bert":
        assert_close(*(generate(m, ids, attention_mask=real.long()) for m in (ours, eager)))


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_pattern_and_a_score_function_under_causality(kind):
    slopes = torch.rand(4)
    eager, ours = eager_and_ours(
        kind, window(5) | prefix(3), score_mod=lambda x, b, h, i, j: x - slopes[h] * (i - j)
    )
    ids, t = tokens(2, LENGTH), torch.arange(LENGTH)
    back = t[:, None] - t
    matrix = additive((back >= 0) & ((back < 5) | (t < 3))) - slopes[:, None, None] * back
    expected = eager(ids, attention_mask=matrix.expand(2, -1, -1, -1)).logits
    assert_close(ours(ids).logits, expected)


@pytest.mark.parametrize("pattern", [window(5) | prefix(3), top_k(6)], ids=["sinks", "top_k"])
def test_positions_count_from_each_sequences_start(pattern):
    _, ours = eager_and_ours("llama", pattern)
    ids, real = tokens(2, LENGTH), torch.ones(2, LENGTH, dtype=torch.long)
    real[1, :11] = 0
    together = generate(ours, ids, attention_mask=real)
    assert_close(together[1:], generate(ours, ids[1:, 11:], use_cache=False))

    lengths = [17, LENGTH - 17]
    positions = torch.cat([torch.arange(n) for n in lengths])[None]
    packed = ours(ids[:1], position_ids=positions, use_cache=False).logits
    assert_close(packed, torch.cat([ours(x).logits for x in ids[:1].split(lengths, 1)], 1))


def test_an_encoder_reads_both_ways():
    eager, ours = eager_and_ours("bert", mask(lambda b, h, i, j: abs(i - j) < 4))
    ids, t = tokens(1, LENGTH), torch.arange(LENGTH)
    matrix = additive((t[:, None] - t).abs() < 4)[None, None]
    assert_close(ours(ids).logits, eager(ids, attention_mask=matrix).logits)


def test_a_function_gives_each_layers_pattern():
    seen = []

    def choose(module, q, k):
        seen.append((module.layer_idx, q.shape[1:3], k.shape[1:3]))
        return None if module.sliding_window else window(2)

    eager, ours = eager_and_ours("gemma2", choose)
    ids = tokens(1, 12)
    cached = generate(ours, ids)
    assert seen[:4] == [
        (0, (12, 4), (12, 2)),
        (1, (12, 4), (12, 2)),
        (0, (1, 4), (7, 2)),
        (1, (1, 4), (13, 2)),
    ]
    assert_close(cached, generate(ours, ids, use_cache=False))
    assert not torch.allclose(cached, generate(eager, ids), atol=1e-2)


def test_a_sliding_cache_must_keep_its_keys_for_a_pattern():
    _, ours = eager_and_ours("gemma2", window(3) | prefix(2))
    ids = tokens(1, 12)
    with pytest.raises(sparse_attn.Error, match="DynamicCache"):
        generate(ours, ids)
    cached = generate(ours, ids, past_key_values=hf.DynamicCache())
    assert_close(cached, generate(ours, ids, use_cache=False))


def test_refusals():
    for name in "sdpa", "eager", "my_flash", "owner/repository", None:
        with pytest.raises(sparse_attn.Error, match="'name'"):
            register(name, causal())
    with pytest.raises(sparse_attn.Error, match="'pattern'"):
        register("wrong", "causal")
    _, ours = eager_and_ours("gpt2")
    ids = tokens(1, 5)
    with pytest.raises(sparse_attn.Error, match="not a matrix"):
        ours(ids, attention_mask=torch.zeros(1, 1, 5, 5))
    with pytest.raises(sparse_attn.Error, match="not a static one"):
        generate(ours, ids, cache_implementation="static", disable_compile=True)
    with pytest.raises(sparse_attn.Error, match="dropout"):
        ours.train()(ids)
    ours.config.attention_chunk_size = 2
    with pytest.raises(sparse_attn.Error, match="chunked_overlay"):
        hf.masking_utils.create_chunked_causal_mask(ours.config, torch.zeros(1, 5, 32), None, None)
    selecting = families.deepseek_v32()
    selecting.set_attn_implementation("under_test")
    with pytest.raises(sparse_attn.Error, match="enable"):
        selecting(ids)


def test_the_perplexity_example(tmp_path):
    pytest.importorskip("matplotlib")
    from examples import perplexity

    eager, ours = eager_and_ours("llama")
    ids = tokens(2, 16)
    expected = float(eager(ids, labels=ids).loss.detach().exp())
    whole, few = (perplexity.measure(ours, ids, top_k(k)) for k in (16, 2))
    assert whole == pytest.approx((1, expected), rel=1e-4)
    assert few.share == pytest.approx((1 + 2 * 15) / (16 * 17 / 2))
    assert few.perplexity != pytest.approx(expected, rel=1e-3)
    perplexity.plot({"top-k": {"16": whole, "2": few}}, expected, "$a", tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_layer_benchmark(capsys):
    from benchmarks import glm5_layer

    assert glm5_layer.main(["--small", "--device", torch.get_default_device().type]) == 0
    assert capsys.readouterr().out.count("sparse-attn") == 2


def test_an_encoders_window_is_not_dropped():
    attend, x = hf.AttentionInterface()[register("plain")], torch.ones(1, 1, 5, 8)
    with pytest.raises(sparse_attn.Error, match="sliding window"):
        attend(None, x, x, x, None, is_causal=False, sliding_window=2)
