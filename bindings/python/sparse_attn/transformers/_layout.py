"""Where the sequences of a batch lie, and how a program runs on each as if it were alone."""

import functools
from typing import Any

import torch
from torch import Tensor

from sparse_attn import distributed
from sparse_attn._calls import length_of
from sparse_attn._error import Error
from sparse_attn._program import Program

_with_views = torch.compiler.disable(functools.lru_cache(1024)(Program.with_views))


def take(x: Tensor, rows: Tensor) -> Tensor:
    """`x[b, rows[b, i]]`."""
    return x[torch.arange(len(x), device=x.device)[:, None], rows.to(x.device)]


def real_first(real: Tensor) -> Tensor:
    """The slots of each row: those that are true, in order, and then the others."""
    return (~real).byte().argsort(stable=True)


def refuse_static_cache() -> Error:
    return Error("'past_key_values' must be a DynamicCache, not a static one", "unsupported")


def _typed(program: Program, inputs: list[Tensor]) -> list[Tensor]:
    """Models keep some of their parts in f32. The first input has the attention's type."""
    types = {None: inputs[0].dtype, "float32": torch.float32}
    return [x.to(types.get(kind, x.dtype)) for x, kind in zip(inputs, program._types, strict=True)]


class Layout:
    """B rows of N slots, the last S of which hold queries. One serves all layers of a forward.

    `real` is bool [B, N], and false at padding. Or else `documents` numbers the sequences that each
    row packs.
    """

    def __init__(
        self,
        shape: tuple[int, int, int],
        device: torch.device,
        real: Tensor | None = None,
        documents: Tensor | None = None,
    ) -> None:
        self.batch, self.queries, self.keys = batch, queries, keys = shape
        self._device = device
        self._storage: str | None = None
        self._arguments: dict[str, Any] = {}
        self._orders: dict[str, Tensor] = {}
        self.padded, self.packed = False, documents is not None
        self.longest = keys
        if real is None:
            self.real = torch.ones(batch, keys, dtype=torch.bool, device=device)
        elif not isinstance(real, Tensor) or real.shape != (batch, keys):
            got = list(real.shape) if isinstance(real, Tensor) else type(real).__name__
            raise Error(f"'attention_mask' must be [{batch}, {keys}] or None, got {got}")
        else:
            self.real = real.to(device, torch.bool)
            self._pad(self.real, self.real[:, keys - queries :])
        if documents is not None:
            self._pack(documents.to(device).expand(batch, keys))

    def _pad(self, keys: Tensor, queries: Tensor) -> None:
        steps = keys.int().diff()
        whole, begins, ends = torch.stack(
            [keys.all(), steps.gt(0).any(), steps.lt(0).any()]
        ).tolist()
        if whole:
            return
        self.padded, self._storage = True, "left_padded"
        if ends and not begins and self.queries == self.keys:
            self._storage = "right_padded"
        elif ends:
            self._orders = {"S": real_first(~queries), "N": real_first(~keys)}
        self._arguments = {
            "query_lengths": queries.sum(1, dtype=torch.int32),
            "key_lengths": keys.sum(1, dtype=torch.int32),
        }

    def _pack(self, documents: Tensor) -> None:
        first = documents.diff(prepend=documents[:, :1] - 1).flatten().ne(0)
        offsets = torch.cat([first, first.new_ones(1)]).nonzero()[:, 0].int()
        self._storage, self.longest = "ragged", int(offsets.diff().max())
        self._arguments = {"query_offsets": offsets, "key_offsets": offsets}
        self._arguments |= {"S": self.longest, "N": self.longest}

    @functools.cached_property
    def slots(self) -> Tensor:
        """[sequences, longest]: each token's place among the B * N slots. Any past the end."""
        if self.packed:
            starts = self._arguments["key_offsets"][:-1, None]
            return starts + torch.arange(self.longest, device=self._device)
        starts = torch.arange(self.batch, device=self._device)[:, None] * self.keys
        return starts + real_first(self.real)

    @functools.cached_property
    def positions(self) -> Tensor:
        """[B, S]: how many tokens of its sequence come before each query."""
        if self.packed:
            offsets = self._arguments["key_offsets"]
            starts = offsets[:-1].repeat_interleave(offsets.diff(), output_size=self.real.numel())
            return (torch.arange(len(starts), device=self._device) - starts).view(self.batch, -1)
        return (self.real.cumsum(1) - self.real.long())[:, self.keys - self.queries :]

    def run(self, program: Program, inputs: list[Tensor], **parameters: Any) -> dict[str, Tensor]:
        """Gives the outputs by name. Padding gets zeros."""
        stored = {}
        for info, x in zip(program._signature.inputs, _typed(program, inputs), strict=True):
            if (length := length_of(info)) in self._orders:
                x = take(x, self._orders[length or ""])
            stored[info.name] = x.flatten(0, 1) if length and self.packed else x
        if self._storage is None:
            return dict(zip(program.outputs, program(**stored, **parameters), strict=True))

        for name, x in self._arguments.items():
            stored[name] = x.to(inputs[0].device) if isinstance(x, Tensor) else x
        viewed = _with_views(program, f"queries={self._storage},keys={self._storage}")
        outputs = viewed(**stored, **parameters)
        if self.packed:
            outputs = [x.unflatten(0, (self.batch, self.queries)) for x in outputs]
        elif self._orders:
            outputs = [take(x, self._orders["S"].argsort()) for x in outputs]
        return dict(zip(program.outputs, outputs, strict=True))


class Shards(Layout):
    """This rank's shard of one sequence a row."""

    def __init__(self, local: Layout, config: Any, group: Any) -> None:
        if local.keys > local.queries or local.padded:
            raise Error("with a 'group' there is no padding mask and no cache", "unsupported")
        for kind in getattr(config, "layer_types", None) or ():
            if kind == "linear_attention" or not kind.endswith("_attention"):
                raise Error(f"with a 'group' no layer may be {kind}", "unsupported")
        super().__init__((local.batch, local.queries, local.keys), local._device)
        self._group = group
        self.longest = self.keys * torch.distributed.get_world_size(group)
        whole = torch.arange(self.longest, device=self._device).expand(self.batch, -1)
        self.positions = distributed.shard(whole, group=group)

    def check(self, position_ids: Tensor | None) -> None:
        if position_ids is not None and not position_ids.eq(self.positions).all():
            raise Error("with a 'group', 'position_ids' must be the shard of 0, 1, 2, ...")

    def run(self, program: Program, inputs: list[Tensor], **parameters: Any) -> dict[str, Tensor]:
        given = _typed(program, inputs)
        outputs = distributed.run(program, *given, group=self._group, causal=True, **parameters)
        return dict(zip(program.outputs, outputs, strict=True))


def layout_of(layer: Any, hidden: Tensor, mask: Any, cache: Any) -> Layout:
    """The one that the model made. A layer that is called by itself has a mask [B, N], or none."""
    if layer.training and layer.attention_dropout:
        raise Error("'attention_dropout' must be 0 in training", "unsupported")
    if isinstance(mask, Layout):
        if cache is None and mask.keys > mask.queries:
            raise Error("gradient checkpointing drops 'past_key_values'", "unsupported")
        return mask
    batch, queries = hidden.shape[:2]
    past = 0 if cache is None else cache.get_seq_length(layer.layer_idx)
    if not isinstance(past, int):
        raise refuse_static_cache()
    return Layout((batch, queries, past + queries), hidden.device, mask)
