"""sparse_attn.flex_attention against PyTorch's, in its eager form."""

import pytest
import torch
from torch.nn.attention import flex_attention as theirs
from torch.testing import assert_close

import sparse_attn
from flex_examples import EXAMPLES, Sizes, looks_back
from sparse_attn import flex_attention as ours

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
LSE = theirs.AuxRequest(lse=True)


@pytest.fixture(autouse=True)
def _reference(monkeypatch):
    # The eager form has gradients on any device, though only the fused one's check allows for that.
    monkeypatch.setattr(theirs, "_validate_device", lambda *tensors: None)
    torch.compiler.reset()


@pytest.fixture
def sizes(device):
    length = 300 if device == "cuda" else 30
    return Sizes(device, 2, 4, length, length)


def qkv(sizes, G=2, D=None):
    D = D or (64 if sizes.device == "cuda" else 8)
    return [sizes.learnt(sizes.B, *x, D) for x in ((sizes.H, sizes.S), (G, sizes.N), (G, sizes.N))]


def attend(flex, example, sizes, q, k, v):
    mask = example.mask_mod and flex.create_block_mask(
        example.mask_mod, sizes.B, sizes.H, sizes.S, sizes.N, sizes.device
    )
    out, aux = flex.flex_attention(
        q, k, v, example.score_mod, mask, enable_gqa=True, return_aux=LSE
    )
    return out, aux.lse


def with_gradients(outputs, inputs):
    generator = torch.Generator().manual_seed(1)
    upstream = [torch.randn(x.shape, generator=generator).bfloat16().to(x) for x in outputs]
    return [*outputs, *torch.autograd.grad(outputs, inputs, upstream)]


def assert_all_close(actual, expected, tolerance=3e-5):
    for a, b in zip(actual, expected, strict=True):
        finite = b.isfinite()
        assert torch.equal(a.float()[~finite], b[~finite])
        assert (a - b)[finite].norm() <= tolerance * b[finite].norm()


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_give_flex_attentions_results(name, sizes):
    inputs = qkv(sizes)
    results = []
    for flex in ours, theirs:
        torch.manual_seed(2)
        example = EXAMPLES[name](sizes, flex)
        outputs = attend(flex, example, sizes, *inputs)
        results.append(with_gradients(outputs, [*inputs, *example.learnt]))
    assert_all_close(*results)


@pytest.mark.cuda_only
@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_in_bf16(name, sizes):
    narrow = [x.detach().bfloat16().requires_grad_() for x in qkv(sizes, D=128)]
    wide = [x.detach().float().requires_grad_() for x in narrow]
    example = EXAMPLES[name](sizes, ours)
    results = [
        with_gradients(attend(flex, example, sizes, *inputs), [*inputs, *example.learnt])
        for flex, inputs in ((ours, narrow), (theirs, wide))
    ]
    assert_all_close(*results, tolerance=1e-2)


@pytest.mark.parametrize(
    "name",
    [
        "a_mask_within_each_document",
        "a_bias_by_distance",
        "alibi_from_the_head",
        "causal_by_score",
        "decoding_with_an_offset",
        "neighbourhood",
        "queries_that_see_nothing",
    ],
)
def test_examples_compile(name, sizes, compiled):
    inputs, example = qkv(sizes), EXAMPLES[name](sizes, ours)

    def run(*inputs):
        return attend(ours, example, sizes, *inputs)

    results = [with_gradients(f(*inputs), [*inputs, *example.learnt]) for f in (compiled(run), run)]
    assert_all_close(*results)


@torch.no_grad()
@pytest.mark.parametrize("fewer", ["S", "N"])
def test_q_idx_is_the_index(sizes, fewer):
    setattr(sizes, fewer, 7)
    q, k, v = qkv(sizes, G=sizes.H)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.2)
    actual = ours.flex_attention(q, k, v, mask_mod=looks_back, scale=0.2)
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_captures_are_read_on_each_call(sizes, compiled):
    q, k, v = qkv(sizes, G=sizes.H)
    reach, offset = 2, torch.tensor(0, device=sizes.device)
    mask = ours.create_block_mask(
        lambda b, h, i, j: (i + offset - j).abs() < reach, None, None, sizes.S, sizes.N
    )
    for attention in ours.flex_attention, compiled(ours.flex_attention):
        for reach in 2, 5, 9:  # noqa: B007
            offset += 1
            dense = ours.create_mask(mask.mask_mod, 1, 1, sizes.S, sizes.N, sizes.device)
            expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, dense)
            assert_close(attention(q, k, v, block_mask=mask), expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_pytorchs_block_masks_are_taken(sizes):
    q, k, v = qkv(sizes, G=sizes.H)
    arguments = looks_back, None, None, sizes.S, sizes.N, sizes.device, 8
    own, built = ours.create_block_mask(*arguments), theirs.create_block_mask(*arguments)
    assert torch.equal(own.kv_indices, built.kv_indices)
    assert own.sparsity() == built.sparsity()
    expected = ours.flex_attention(q, k, v, block_mask=own)
    assert_close(ours.flex_attention(q, k, v, block_mask=built), expected, atol=1e-4, rtol=1e-4)

    # Every block of queries lists the second block of keys, and then an unused slot.
    rows = -(-sizes.S // 8)
    lists = torch.tensor([1, 0], dtype=torch.int32, device=sizes.device).repeat(1, 1, rows, 1)
    listed = ours.BlockMask.from_kv_blocks(lists[..., 0].clone(), lists, BLOCK_SIZE=8)
    expected = ours.flex_attention(q, k[:, :, 8:16], v[:, :, 8:16])
    assert_close(ours.flex_attention(q, k, v, block_mask=listed), expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_one_sequence_of_keys_serves_the_batch(sizes):
    q, k, v = qkv(sizes, G=sizes.H)
    out, lse = ours.flex_attention(q, k[:1], v[:1], return_lse=True)
    assert_close(out[1:], ours.flex_attention(q[1:], k[:1], v[:1]))
    assert lse.shape == q.shape[:3]


def test_a_block_mask_draws_itself(sizes):
    mask = ours.create_block_mask(looks_back, None, None, 100, 200)
    assert "100 queries down, 200 keys across" in str(mask)
    assert "50.5 keys a query" in str(mask)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"enable_gqa": False}, "4 and 2 heads, which needs enable_gqa=True"),
        ({"block_mask": looks_back}, "'block_mask' must be a BlockMask, got function"),
        ({"score_mod": looks_back}, "cannot trace 'score_mod' on 5 arguments"),
        ({"mask_mod": lambda b, h, i, j: i - j}, "must return a bool, but returns int"),
        ({"return_aux": theirs.AuxRequest(max_scores=True)}, "max_scores"),
    ],
)
def test_bad_arguments(sizes, options, message):
    with pytest.raises(sparse_attn.Error, match=message):
        ours.flex_attention(*qkv(sizes), **{"enable_gqa": True} | options)
