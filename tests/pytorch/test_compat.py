"""The functions with other libraries' arguments, against f64."""

import math

import pytest
import torch

import sparse_attn
from sparse_attn.compat import cudnn_sparse_attention, flash_mla_sparse_fwd

TOLERANCE = {torch.float32: 1e-5, torch.bfloat16: 5e-3}
SCALE = 0.07


def problem(device, dtype, channels):
    """The lists have repeats, -1 and entries past the keys. The first two rows have no key."""
    queries, heads, keys, width = (70, 64, 3000, 256) if device == "cuda" else (7, 3, 20, 9)
    q = torch.randn(queries, heads, channels, device=device, dtype=dtype)
    kv = torch.randn(keys, 1, channels, device=device, dtype=dtype)
    lists = torch.randint(-1, keys + 2, (queries, 1, width), device=device, dtype=torch.int32)
    counts = torch.randint(2, width + 1, (queries,), device=device, dtype=torch.int32)
    lists[0], counts[1] = -1, 0
    return q, kv, lists, counts


def reference(q, kv, lists, counts, sink):
    """Gives the output and the logits."""
    lists = lists[:, 0].long()
    present = (lists >= 0) & (lists < len(kv))
    if counts is not None:
        present &= torch.arange(lists.shape[1], device=q.device) < counts[:, None]
    records = kv[:, 0].double()[lists * present]
    logits = (q.double() @ records.mT * SCALE).masked_fill(~present[:, None], -math.inf)
    weights = logits.exp()
    total = weights.sum(2, keepdim=True) + (0 if sink is None else sink.double().exp()[:, None])
    return weights / total.clamp(min=1e-300) @ records[..., :512], logits


def error(actual, expected):
    return (actual.double() - expected).norm() / expected.norm()


@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("options", [False, True])
def test_flash_mla_sparse_fwd(device, dtype, options):
    q, kv, lists, counts = problem(device, dtype, 576)
    sink = torch.randn(q.shape[1], device=device)
    sink[:2] = torch.tensor([math.inf, -math.inf])
    sink, counts = (sink, counts) if options else (None, None)
    out, largest, lse = flash_mla_sparse_fwd(q, kv, lists, SCALE, 512, sink, counts)
    expected, logits = reference(q, kv, lists, counts, sink)
    assert out.dtype == dtype
    assert error(out, expected) < TOLERANCE[dtype]
    totals = logits.logsumexp(2).nan_to_num(neginf=math.inf, posinf=math.inf)
    torch.testing.assert_close(
        lse, totals.float(), atol=1e-5 if dtype == torch.float32 else 2e-2, rtol=0
    )
    torch.testing.assert_close(largest, logits.amax(2).float(), atol=1e-4, rtol=0)
    quick = flash_mla_sparse_fwd(q, kv, lists, SCALE, 512, sink, counts, return_max_logits=False)
    assert torch.equal(quick[0], out)
    assert quick[1] is None


@pytest.mark.parametrize(("dtype", "channels"), [(torch.float32, 512), (torch.bfloat16, 576)])
def test_cudnn_sparse_attention(device, dtype, channels):
    q, kv, lists, counts = problem(device, dtype, channels)
    ours, exact = (
        [x.to(kind).clone().requires_grad_() for x in (q, kv)] for kind in (dtype, torch.double)
    )
    out = cudnn_sparse_attention(*ours, lists, SCALE, counts, False, counts.nonzero()[:, 0])
    expected, _ = reference(*exact, lists, counts, None)
    assert out.is_contiguous()
    assert error(out, expected) < TOLERANCE[dtype]
    upstream = torch.randn_like(out)
    out.backward(upstream)
    expected.backward(upstream.double())
    for a, b in zip(ours, exact, strict=True):
        assert error(a.grad, b.grad) < 2 * TOLERANCE[dtype]


def test_errors_name_the_callers_arguments(device):
    q, kv, lists, counts = problem(device, torch.float32, 576)
    for name, call in {
        "kv_latent": lambda: cudnn_sparse_attention(q, kv[:, 0], lists, SCALE),
        "topk_indices": lambda: cudnn_sparse_attention(q, kv, lists.float(), SCALE),
        "topk_length": lambda: cudnn_sparse_attention(q, kv, lists, SCALE, counts[1:]),
        "indices": lambda: flash_mla_sparse_fwd(q, kv, lists[1:], SCALE),
        "attn_sink": lambda: flash_mla_sparse_fwd(q, kv, lists, SCALE, attn_sink=q[0]),
    }.items():
        with pytest.raises(sparse_attn.Error, match=f"'{name}'"):
            call()
