"""Pools, norms, rotations and FP8 in f64. Each result is rounded as the language rounds it."""

import torch
from torch import Tensor


def runs(x: Tensor, stride: int) -> Tensor:
    """[B,N,...] as the complete runs of `stride` tokens, [B,P,stride,...]."""
    count = x.shape[1] // stride
    return x[:, : count * stride].double().unflatten(1, (count, stride))


def mean_pool(x: Tensor, stride: int) -> Tensor:
    return runs(x, stride).mean(2).to(x.dtype)


def gated_pool(x: Tensor, gate: Tensor, bias: Tensor, overlap: bool = False) -> Tensor:
    """With `overlap`, a pool has the previous run's first half of channels and its own second."""
    values, logits = runs(x, len(bias)), runs(gate, len(bias)) + bias

    def with_previous(y: Tensor, missing: float) -> Tensor:
        first, second = y.chunk(2, -1)
        previous = torch.nn.functional.pad(first, (0, 0, 0, 0, 1, 0), value=missing)[:, :-1]
        return torch.cat([previous, second], 2)

    if overlap:
        values, logits = with_previous(values, 0), with_previous(logits, -torch.inf)
    return (logits.softmax(2) * values).sum(2).to(x.dtype)


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = x.double()
    return (wide * (wide.square().mean(-1, keepdim=True) + eps).rsqrt() * weight).to(x.dtype)


def rope(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool) -> Tensor:
    """Rotates the last channels if `interleaved`, else the first. The tables have x's positions."""
    pairs = cos.shape[1]
    if x.dim() == 4:
        cos, sin = cos[:, None], sin[:, None]
    a, b = slice(pairs), slice(pairs, 2 * pairs)
    if interleaved:
        a, b = slice(-2 * pairs, None, 2), slice(1 - 2 * pairs, None, 2)
    wide, rotated = x.double(), x.clone()
    rotated[..., a] = wide[..., a] * cos - wide[..., b] * sin
    rotated[..., b] = wide[..., b] * cos + wide[..., a] * sin
    return rotated


def through_fp8(x: Tensor) -> Tensor:
    """Each row as e4m3 times its own scale. The divisions are in f32, by definition."""
    greatest = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-4)
    # On a GPU, PyTorch would multiply by the reciprocal of a plain number.
    scale = greatest / torch.full_like(greatest, 448)
    return (x.float() / scale).to(torch.float8_e4m3fn).double() * scale
