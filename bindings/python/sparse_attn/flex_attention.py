"""Takes the place of torch.nn.attention.flex_attention: change the import, and nothing else.

Each call finds the tiles to skip by itself, so a block mask only holds its function.
"""

import functools
from typing import Any

import torch
from torch.nn.attention import flex_attention as _flex
from torch.nn.attention.flex_attention import (
    AuxOutput,
    AuxRequest,
    FlexKernelOptions,
    and_masks,
    create_mask,
    noop_mask,
    or_masks,
)

from sparse_attn import patterns
from sparse_attn._error import Error
from sparse_attn._problem import Picture
from sparse_attn.patterns import MaskFunction, Pattern, ScoreFunction

__all__ = [
    "AuxOutput",
    "AuxRequest",
    "BlockMask",
    "FlexKernelOptions",
    "and_masks",
    "create_block_mask",
    "create_mask",
    "flex_attention",
    "noop_mask",
    "or_masks",
]


class BlockMask:
    """A mask function. The tables of PyTorch's BlockMask are built only if someone reads them."""

    from_kv_blocks = _flex.BlockMask.from_kv_blocks

    def __init__(
        self, mask_mod: MaskFunction, shape: tuple[int, int, int, int], device: Any, size: Any
    ) -> None:
        self.mask_mod = mask_mod
        self.shape = shape
        self.seq_lengths = shape[2:]
        self.BLOCK_SIZE = (size, size) if isinstance(size, int) else tuple(size)
        self._device = device

    @property
    def pattern(self) -> Pattern:
        return patterns._mask("mask_mod", self.mask_mod, "index")

    def to(self, device: Any) -> "BlockMask":
        return BlockMask(self.mask_mod, self.shape, device, self.BLOCK_SIZE)

    def _adjust(self, new_q_len: int, new_kv_len: int) -> "BlockMask":
        shape = (self.shape[0], self.shape[1], new_q_len, new_kv_len)
        return BlockMask(self.mask_mod, shape, self._device, self.BLOCK_SIZE)

    def draw(self, batch: int = 0, head: int = 0) -> Picture:
        return self.pattern.draw(*self.seq_lengths, batch=batch, head=head)

    def _repr_png_(self) -> bytes:
        return self.draw().png

    def __str__(self) -> str:
        return self.draw().text

    def __repr__(self) -> str:
        return f"BlockMask(shape={self.shape}, mask_mod={self.mask_mod!r})"

    @functools.cached_property
    def _tables(self) -> Any:
        device = self._device or ("cuda" if torch.cuda.is_available() else "cpu")
        return _flex.create_block_mask(self.mask_mod, *self.shape, device, self.BLOCK_SIZE)

    def __getitem__(self, index: Any) -> Any:
        return self._tables[index]

    def __getattr__(self, name: str) -> Any:
        is_table = name.endswith(("_num_blocks", "_indices"))
        if name.startswith("_") or not (is_table or hasattr(_flex.BlockMask, name)):
            raise AttributeError(f"'BlockMask' object has no attribute '{name}'")
        return getattr(self._tables, name)


def create_block_mask(
    mask_mod: MaskFunction,
    B: int | None,
    H: int | None,
    Q_LEN: int,
    KV_LEN: int,
    device: Any = None,
    BLOCK_SIZE: int | tuple[int, int] = 128,
    _compile: bool = False,
) -> BlockMask:
    """Computes nothing, and the result serves any batch, heads and lengths."""
    if not callable(mask_mod):
        raise Error(f"'mask_mod' must be a function, got {type(mask_mod).__name__}")
    return BlockMask(mask_mod, (B or 1, H or 1, Q_LEN, KV_LEN), device, BLOCK_SIZE)


def _listed_blocks(counts: Any, lists: Any, size: Any, query: Any, key: Any) -> Pattern:
    rows, columns = -(-query.shape[2] // size[0]), -(-key.shape[2] // size[1])
    if lists.shape[-2] < rows:
        raise Error(f"'block_mask' has {lists.shape[-2]} blocks of queries, but needs {rows}")
    while lists.ndim < 4:
        counts, lists = counts[None], lists[None]
    counts, lists = counts[:, :, :rows], lists[:, :, :rows]
    used = torch.arange(lists.shape[-1], device=lists.device) < counts[..., None]
    table = lists.new_zeros((*lists.shape[:-1], columns + 1), dtype=torch.bool)
    table.scatter_(-1, torch.where(used, lists, columns).clamp(max=columns).long(), True)
    return patterns.blocks(table[..., :columns].expand(query.shape[0], -1, -1, -1), tuple(size))


def _pattern_of(block_mask: Any, query: Any, key: Any) -> Pattern:
    if isinstance(block_mask, BlockMask):
        return block_mask.pattern
    if not isinstance(block_mask, _flex.BlockMask):
        raise Error(f"'block_mask' must be a BlockMask, got {type(block_mask).__name__}")
    # PyTorch's own: its function holds in the partial blocks alone.
    size = block_mask.BLOCK_SIZE
    pattern = _listed_blocks(block_mask.kv_num_blocks, block_mask.kv_indices, size, query, key)
    pattern = pattern & patterns._mask("mask_mod", block_mask.mask_mod, "index")
    if (counts := block_mask.full_kv_num_blocks) is None:
        return pattern
    return pattern | _listed_blocks(counts, block_mask.full_kv_indices, size, query, key)


def flex_attention(
    query: Any,
    key: Any,
    value: Any,
    score_mod: ScoreFunction | None = None,
    block_mask: Any = None,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    kernel_options: Any = None,
    *,
    return_aux: Any = None,
    mask_mod: MaskFunction | None = None,
) -> Any:
    """PyTorch's flex_attention, on [B, H, S, D]. `mask_mod` saves making a block mask.

    `kernel_options` tune PyTorch's kernels, and are ignored.
    """
    for name, tensor in ("query", query), ("key", key), ("value", value):
        if not isinstance(tensor, torch.Tensor) or tensor.ndim != 4 or tensor.is_nested:
            raise Error(f"'{name}' must be a dense torch.Tensor [B, H, length, D]")
    if not enable_gqa and query.shape[1] != key.shape[1]:
        heads = f"{query.shape[1]} and {key.shape[1]}"
        raise Error(f"'query' and 'key' have {heads} heads, which needs enable_gqa=True")
    if return_aux is not None and return_lse:
        raise Error("give 'return_aux' or 'return_lse', not both")
    if return_aux is not None and return_aux.max_scores:
        raise Error("'return_aux' asks for max_scores, which are not computed", "unsupported")

    pattern = None if block_mask is None else _pattern_of(block_mask, query, key)
    if mask_mod is not None:
        masked = patterns._mask("mask_mod", mask_mod, "index")
        pattern = masked if pattern is None else pattern & masked
    if key.shape[0] == 1 and query.shape[0] != 1:
        key, value = (x.expand(query.shape[0], -1, -1, -1) for x in (key, value))
    out, lse = patterns.attention(
        query.transpose(1, 2),
        key.transpose(1, 2),
        value.transpose(1, 2),
        pattern,
        score_mod=None if score_mod is None else patterns._score_mod(score_mod, "index"),
        scale=scale,
        return_lse=True,
    )
    out = out.transpose(1, 2)
    if return_aux is not None:
        return out, AuxOutput(lse=lse.transpose(1, 2) if return_aux.lse else None)
    return (out, lse.transpose(1, 2)) if return_lse else out
