"""A cache of pooled entries and the last few tokens, in which each sequence has its own length."""

from typing import Any

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from sparse_attn._error import Error
from sparse_attn.transformers._layout import Layout, real_first, take


class CompressedLayer(DynamicLayer):  # type: ignore[misc]
    """`keys` end with each sequence's last token, and `values` start with its first entry.

    Both are [B, 1, rows, channels], so beam search reorders them as any others.
    """

    is_croppable = False

    def __init__(self) -> None:
        super().__init__()
        self.cumulative_length = 0

    @staticmethod
    def of(cache: Any, index: int) -> "CompressedLayer":
        """Takes the place of the layer that the model gave the cache."""
        layers = cache.layers
        layers.extend(CompressedLayer() for _ in range(index + 1 - len(layers)))
        if not isinstance(layer := layers[index], CompressedLayer):
            if layer.get_seq_length():
                raise Error("'past_key_values' was filled before the model was switched")
            layer = layers[index] = CompressedLayer()
        return layer

    def get_seq_length(self) -> int:
        return self.cumulative_length

    def update(self, *_: Any, **__: Any) -> Any:
        raise Error("'past_key_values' was filled by a switched model, which alone can read it")

    def crop(self, tokens_to_remove: int) -> None:
        if tokens_to_remove:
            raise Error("a cache of pooled entries cannot be cropped", "unsupported")


class Step:
    """One call's additions to a layer. `rows` are the cached tokens and then the `new` ones."""

    def __init__(
        self, layer: CompressedLayer, layout: Layout, new: list[Tensor], kept: int
    ) -> None:
        self._layer, self._kept, self._slots = layer, kept, layout.keys
        self._widths = [x.shape[2] for x in new]
        joined = torch.cat(new, 2)
        if not layer.cumulative_length:
            layer.lazy_initialization(joined, joined)
            layer.keys = joined.new_zeros(layout.batch, 1, kept, joined.shape[2])
            layer.values = joined.new_zeros(layout.batch, 1, 0, 0)
        self._joined = torch.cat([layer.keys[:, 0], joined], 1)
        self.rows = self._joined.split(self._widths, 2)

        real = layout.real.to(joined.device)
        self.positions = layout.positions.to(joined.device)
        self._before, self._after = self.positions[:, :1], real.sum(1, keepdim=True)
        arrivals = real_first(real[:, -layout.queries :]) + kept
        self._order = torch.cat([self._count(kept).expand(layout.batch, -1), arrivals], 1)
        layer.keys = take(self._joined, self._locate(self._after - kept + self._count(kept)))[
            :, None
        ]
        layer.cumulative_length = layout.keys

    def _count(self, end: int) -> Tensor:
        return torch.arange(end, device=self._joined.device)

    def _locate(self, positions: Tensor) -> Tensor:
        """The rows of the tokens at `positions` [B, X], or the nearest that are held."""
        places = positions.minimum(self._after - 1) - self._before + self._kept
        return self._order.gather(1, places.clamp(min=0))

    def window(self, size: int) -> Tensor:
        """int32 [B, S, size]: the rows of each query's last tokens, or -1."""
        positions = self.positions[..., None] + 1 - size + self._count(size)
        return self._locate(positions.flatten(1)).view_as(positions).where(positions >= 0, -1).int()

    def pools(self, size: int, overlap: int) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Numbers [B, X] and rows of the pools that may be new, and of `overlap` before them."""
        count = -(-self.positions.shape[1] // size) + overlap
        first = (self._before // size - overlap).clamp(min=0)
        rows = take(self._joined, self._locate(first * size + self._count(count * size)))
        return first + self._count(count), rows.split(self._widths, 2)

    def add_entries(self, size: int, numbers: Tensor, fresh: list[Tensor]) -> list[Tensor]:
        """Keeps those of `pools` that have just become complete, and gives all so far."""
        joined, old, total = torch.cat(fresh, 2), self._layer.values[:, 0], self._slots // size
        is_new = (numbers >= self._before // size) & (numbers < self._after // size)
        # The others land in a spare row.
        room = (0, joined.shape[2] - old.shape[2], 0, total + 1 - old.shape[1])
        targets = numbers.where(is_new, total)[..., None].expand_as(joined)
        entries = torch.nn.functional.pad(old, room).scatter_(1, targets, joined)[:, :total]
        self._layer.values = entries[:, None]
        return list(entries.split([x.shape[2] for x in fresh], 2))
