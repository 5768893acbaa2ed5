import torch
from torch import Tensor


def rotate(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool, first: int = 0) -> Tensor:
    """Rotates R pairs of channels of x [B, S, (H,) D], from `first` on. Tables are [B, S, R]."""
    end = first + 2 * cos.shape[-1]
    if x.ndim == 4:
        cos, sin = cos[:, :, None], sin[:, :, None]
    axis = -1 if interleaved else -2
    a, b = x[..., first:end].float().unflatten(-1, (-1, 2) if interleaved else (2, -1)).unbind(axis)
    rotated = torch.stack([a * cos - b * sin, b * cos + a * sin], axis).flatten(-2)
    return torch.cat([x[..., :first], rotated.to(x.dtype), x[..., end:]], -1)


def by_pair(tables: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """Of a cosine and a sine that hold each pair's column twice."""
    cos, sin = (table[..., : table.shape[-1] // 2] for table in tables)
    return cos, sin
