"""Switched models against the stock ones in f32, at lengths where selection drops keys."""

import copy
import pickle

import pytest
import torch

import families
import sparse_attn
from families import assert_close, assert_same_gradients, gradients, stock_and_switched, tokens
from families import transformers as hf
from sparse_attn.transformers import disable, enable

each_family = pytest.mark.parametrize("family", families.FAMILIES)
pytestmark = pytest.mark.usefixtures("in_process")
LENGTH = 37


def without_linear_layers(family):
    """Their state runs on through padding and packed sequences."""
    kinds = {"glm5_next": [families.SPARSE] * 3, "qwen4_exp": ["qwen_sparse_attention"] * 2}
    return {"layer_types": kinds[family]} if family in kinds else {}


def compare_training(stock, ours, ids, **arguments):
    expected, actual = (model(ids, **arguments).logits for model in (stock, ours))
    assert_close(actual, expected)
    weights = torch.randn_like(expected)
    assert_same_gradients(gradients(ours, actual, weights), gradients(stock, expected, weights))
    return expected


def compare_with_each_alone(stock, ours, actual, sequences):
    expected = torch.cat([stock(ids[None]).logits[0] for ids in sequences])
    assert_close(actual, expected)
    weights = torch.randn_like(expected)
    assert_same_gradients(gradients(ours, actual, weights), gradients(stock, expected, weights))


@each_family
def test_logits_and_gradients(family):
    stock, ours = stock_and_switched(family)
    ids = tokens(2, LENGTH)
    expected = compare_training(stock.train(), ours.train(), ids)

    budget = "indexer_budget" if family == "qwen4_exp" else "index_topk"
    dense = families.FAMILIES[family](**{budget: 64})
    dense.load_state_dict(stock.state_dict())
    assert (dense(ids).logits - expected).norm() > 0.01 * expected.norm()


@each_family
@pytest.mark.parametrize("padding", ["left", "right", "holes"])
def test_padded_sequences_are_as_if_alone(family, padding):
    stock, ours = stock_and_switched(family, **without_linear_layers(family))
    ids, real = tokens(3, LENGTH), torch.ones(3, LENGTH, dtype=torch.bool)
    real[1, :6] = real[2, :34] = False
    real = {"left": real, "right": real.flip(1), "holes": real.roll(9, 1)}[padding]
    positions = (real.cumsum(1) - 1).clamp(min=0)
    logits = ours(ids, attention_mask=real.long(), position_ids=positions).logits
    assert logits.isfinite().all()
    compare_with_each_alone(stock, ours, logits[real], ids[real].split(real.sum(1).tolist()))


@each_family
def test_packed_sequences_are_as_if_alone(family):
    stock, ours = stock_and_switched(family, **without_linear_layers(family))
    ids, lengths = tokens(2, LENGTH), [26, 11, 2, 35]
    positions = torch.cat([torch.arange(n) for n in lengths]).view_as(ids)
    logits = ours(ids, position_ids=positions).logits.flatten(0, 1)
    compare_with_each_alone(stock, ours, logits, ids.flatten().split(lengths))


def generate(model, ids, **arguments):
    options = {"return_dict_in_generate": True, "output_logits": True, "do_sample": False}
    result = model.generate(ids, max_new_tokens=10, **options, **arguments)
    return result.sequences[:, ids.shape[1] :], torch.stack(result.logits, 1)


@each_family
def test_generating_from_a_padded_batch(family):
    stock, ours = stock_and_switched(family)
    ids, real = tokens(3, 23), torch.ones(3, 23, dtype=torch.long)
    real[1, :5] = real[2, :21] = 0
    actual, logits = generate(ours, ids * real, attention_mask=real)
    if family == "deepseek_v4":  # The stock code pools the padding.
        alone = [generate(stock, row[kept == 1][None]) for row, kept in zip(ids, real, strict=True)]
        expected, expected_logits = map(torch.cat, zip(*alone, strict=True))
    else:
        expected, expected_logits = generate(stock, ids * real, attention_mask=real)
    assert torch.equal(actual, expected)
    assert_close(logits, expected_logits)


@each_family
def test_a_cache_continues_in_chunks_with_holes(family):
    stock, ours = stock_and_switched(family, **without_linear_layers(family))
    ids, real = tokens(2, LENGTH), torch.ones(2, LENGTH, dtype=torch.bool)
    real[0, 1:3] = real[1, 14:23] = real[1, 30] = False
    positions, cache, parts = real.cumsum(1) - 1, hf.DynamicCache(config=ours.config), []
    for start, end in (0, 2), (2, 17), (17, 18), (18, LENGTH):
        given = {"attention_mask": real[:, :end], "position_ids": positions[:, start:end]}
        parts.append(ours(ids[:, start:end], past_key_values=cache, **given).logits)
    sequences = ids[real].split(real.sum(1).tolist())
    compare_with_each_alone(stock, ours, torch.cat(parts, 1)[real], sequences)


@pytest.mark.parametrize("family", ["glm5_next", "deepseek_v4"])
def test_beam_search_reorders_the_cache(family):
    stock, ours = stock_and_switched(family)
    ids = tokens(1, 21)
    expected, expected_logits = generate(stock, ids, num_beams=2, use_cache=False)
    actual, logits = generate(ours, ids, num_beams=2)
    assert torch.equal(actual, expected)
    assert_close(logits, expected_logits)


def test_the_cache_holds_only_the_latent_record():
    _, ours = stock_and_switched("deepseek_v32")
    for layer in ours(tokens(2, 9)).past_key_values.layers:
        assert layer.keys.shape == (2, 1, 9, 16 + 8)
        assert layer.values.numel() == 0


def test_glm5_next_without_its_tail():
    stock, ours = stock_and_switched(
        "glm5_next", index_kpool_always_select_tail=False, attn_implementation="sdpa"
    )
    compare_training(stock, ours, tokens(2, LENGTH))


def test_qwen4_exp_with_the_positions_of_images():
    positions = torch.randint(0, 50, (4, 2, LENGTH))
    positions[0] = torch.arange(LENGTH)
    compare_training(*stock_and_switched("qwen4_exp"), tokens(2, LENGTH), position_ids=positions)


def test_qwen4_exp_generating_from_images():
    vision = {"depth": 1, "num_heads": 2, "patch_size": 2, "num_position_embeddings": 16}
    vision |= dict.fromkeys(("hidden_size", "intermediate_size", "out_hidden_size"), 32)
    text = families.qwen4_exp().config.to_dict()
    config = hf.Qwen4ExpConfig(text_config=text, vision_config=vision, image_token_id=0)
    stock = families.shaken(hf.Qwen4ExpForConditionalGeneration(config))
    ids, real = tokens(2, 25), torch.ones(2, 25, dtype=torch.long)
    ids[:, 8:12] = real[1, :3] = 0
    given = {
        "attention_mask": real,
        "pixel_values": torch.randn(32, 12 * config.vision_config.temporal_patch_size),
        "image_grid_thw": torch.tensor([[1, 4, 4]] * 2),
        "mm_token_type_ids": (ids == 0).int(),
        "suppress_tokens": [0],
    }
    expected = generate(stock, ids, **given)[1]
    assert_close(generate(enable(stock), ids, **given)[1], expected)


def test_drafts_are_rolled_back():
    stock, ours = stock_and_switched("deepseek_v32")
    ids = tokens(1, 9).repeat(1, 3)
    drafted = ours.generate(ids, max_new_tokens=12, prompt_lookup_num_tokens=3)
    assert torch.equal(drafted, stock.generate(ids, max_new_tokens=12))


@each_family
def test_one_token_beside_a_row_of_padding(family):
    stock, ours = stock_and_switched(family)
    ids = tokens(2, 1)
    logits = generate(ours, ids, attention_mask=torch.tensor([[1], [0]]))[1]
    assert logits.isfinite().all()
    assert_close(logits[:1], generate(stock, ids[:1])[1])


class Adapted(torch.nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base, self.weight = base, base.weight
        self.added = torch.nn.Linear(base.in_features, base.out_features, bias=False)

    def forward(self, x):
        return self.base(x) + self.added(x)


def test_an_adapted_up_projection_under_checkpointing():
    stock, _ = stock_and_switched("glm_moe_dsa")
    for layer in stock.model.layers:
        layer.self_attn.kv_b_proj = Adapted(layer.self_attn.kv_b_proj)
    ours = enable(copy.deepcopy(stock)).train()
    ours.gradient_checkpointing_enable()
    compare_training(stock, ours, tokens(1, LENGTH))


@each_family
@pytest.mark.parametrize("autocast", [False, True])
def test_bf16_and_an_fp8_indexer(family, autocast):
    """The prompt is within the budget, so rounding changes no choice."""
    stock, ours = stock_and_switched(family, **without_linear_layers(family))
    ids = tokens(2, 12)
    enable(ours if autocast else ours.bfloat16(), index_fp8=True)
    with torch.autocast(ids.device.type, torch.bfloat16, enabled=autocast):
        first = ours(ids[:, :9])
        logits = torch.cat(
            [first.logits, ours(ids[:, 9:], past_key_values=first.past_key_values).logits], 1
        )
    expected = stock(ids).logits
    assert (logits - expected).norm() < 0.05 * expected.norm()
    assert all(x.isfinite().all() for x in gradients(ours, logits, expected.detach()).values())


def test_copying_and_switching_back():
    stock, ours = stock_and_switched("deepseek_v32")
    ids = tokens(1, 20)
    assert ours.state_dict().keys() == stock.state_dict().keys()
    for twin in copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        assert torch.equal(twin(ids).logits, ours(ids).logits)
        assert torch.equal(disable(enable(twin))(ids).logits, stock(ids).logits)
    assert ours(ids).past_key_values.layers[0].values.numel() == 0


def test_refusals():
    stock, ours = stock_and_switched("deepseek_v32", attention_dropout=0.1)
    ids = tokens(1, 5)
    with pytest.raises(sparse_attn.Error, match="no attention layer of glm5_next"):
        enable(stock.lm_head)
    with pytest.raises(sparse_attn.Error, match=r"'attention_mask' must be \[1, 5\]"):
        ours(ids, attention_mask=torch.ones(1, 1, 5, 5))
    with pytest.raises(sparse_attn.Error, match="not a static one"):
        ours.generate(ids, max_new_tokens=2, cache_implementation="static", disable_compile=True)
    with pytest.raises(sparse_attn.Error, match="attention_dropout"):
        ours.train()(ids)

    stock, ours = stock_and_switched("deepseek_v4")
    with pytest.raises(sparse_attn.Error, match="before the model was switched"):
        ours(ids, past_key_values=stock(ids).past_key_values)
    with pytest.raises(sparse_attn.Error, match="by a switched model"):
        stock(ids, past_key_values=ours(ids).past_key_values)
