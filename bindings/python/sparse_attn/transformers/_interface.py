"""A pattern as an attention function of transformers, and the mask function that goes with it."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

from sparse_attn import _calls, patterns
from sparse_attn._error import Error
from sparse_attn.patterns import Pattern
from sparse_attn.transformers._layout import Layout, Shards, refuse_static_cache
from sparse_attn.transformers._switching import FAMILIES

Chooser = Callable[[Any, Tensor, Tensor], Pattern | None]

#: Arguments with which models change attention in ways that are not served.
_UNSERVED = ("position_bias", "indices", "block_indices", "head_mask", "cache")


@dataclass
class Mask:
    """What a model's layers get in place of a matrix."""

    layout: Layout
    causal: bool
    window: int | None = None
    dropped: int = 0  # The keys that a sliding cache no longer holds.
    checked: bool = False


def _factors(function: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """The names and captured values of the mask functions whose intersection this is."""
    if not inspect.isfunction(function) or function.__module__ != masking_utils.__name__:
        yield getattr(function, "__qualname__", type(function).__name__), {}
        return
    name = function.__qualname__.partition(".")[0]
    captured = dict(inspect.getclosurevars(function).nonlocals) if function.__closure__ else {}
    if name == "and_masks":
        for part in captured["mask_functions"]:
            yield from _factors(part)
    else:
        yield name, captured


def make_mask(
    group: Any,
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: int = 0,
    mask_function: Any = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    config: Any = None,
    device: Any = "cpu",
    **_: Any,
) -> Mask:
    if getattr(config, "model_type", None) in FAMILIES:
        raise Error(f"{config.model_type} chooses its own keys: enable() it instead", "unsupported")
    causal, window, documents = False, None, None
    for name, captured in _factors(mask_function):
        if name == "causal_mask_function":
            causal = True
        elif name == "sliding_window_overlay":
            window = captured["sliding_window"]
        elif name == "packed_sequence_mask_function":
            documents = captured["packed_sequence_mask"]
        elif name != "bidirectional_mask_function":
            raise Error(f"the model's mask uses {name}, which is not served", "unsupported")
    if causal and (not isinstance(q_offset, int) or q_offset + q_length != kv_offset + kv_length):
        raise refuse_static_cache()
    real = None if attention_mask is None else attention_mask[:, kv_offset:]
    shape = batch_size, q_length if causal else kv_length, kv_length
    if group is None:
        return Mask(Layout(shape, device, real, documents), causal, window, kv_offset)
    # The jump in a shard's positions looks like the start of a document.
    return Mask(Shards(Layout(shape, device, real), config, group), causal, window)


@dataclass
class Attention:
    pattern: Pattern | Chooser | None
    score_mod: patterns.ScoreFunction | None
    sharded: bool

    def _score_mod(self, cap: float | None) -> patterns.ScoreFunction | None:
        if not cap:
            return self.score_mod
        then = self.score_mod or (lambda x, *_: x)
        return lambda x, b, h, i, j: then(torch.tanh(x / cap) * cap, b, h, i, j)

    def __call__(
        self,
        module: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Mask | None,
        dropout: float = 0.0,
        scaling: float | None = None,
        softcap: float | None = None,
        s_aux: Tensor | None = None,
        is_causal: bool | None = None,
        **others: Any,
    ) -> tuple[Tensor, None]:
        if dropout:
            raise Error("the attention's dropout must be 0 in training", "unsupported")
        for name in _UNSERVED:
            if others.get(name) is not None:
                raise Error(f"the model passes '{name}', which is not served", "unsupported")
        q, k, v = (x.transpose(1, 2) for x in (query, key, value))
        if attention_mask is None:
            dense = Layout((len(q), q.shape[1], k.shape[1]), q.device)
            causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
            attention_mask = Mask(dense, causal, others.get("sliding_window"))
        if not isinstance(mask := attention_mask, Mask):
            raise Error(
                "'attention_mask' must be [batch, keys] or None, not a matrix", "unsupported"
            )

        if self.sharded and not mask.checked:
            if not (mask.causal and isinstance(mask.layout, Shards)):
                raise Error("with a 'group' all attention must be causal", "unsupported")
            mask.layout.check(others.get("position_ids"))
            mask.checked = True

        pattern = self.pattern(module, q, k) if callable(self.pattern) else self.pattern
        if mask.dropped and (pattern is not None or self.score_mod is not None):
            raise Error(
                "a sliding layer's cache has dropped keys, so their positions are lost: pass "
                "past_key_values=DynamicCache(), or give that layer no pattern",
                "unsupported",
            )
        options: dict[str, Any] = {"scale": scaling, "sinks": s_aux}
        options["score_mod"] = self._score_mod(softcap)
        if not mask.causal:
            if mask.window is not None or mask.layout.packed:
                raise Error("a sliding window or packing needs causal attention", "unsupported")
            if mask.layout.padded:
                real = mask.layout.real.to(q.device)
                unpadded = patterns.mask(lambda b, h, i, j: real[b, j])
                pattern = unpadded if pattern is None else pattern & unpadded
            return patterns.attention(q, k, v, pattern, **options), None
        if mask.window is not None:
            recent = patterns.window(mask.window)
            pattern = recent if pattern is None else pattern & recent
        pattern = _calls.within_past(pattern, self.sharded)
        program, inputs, numbers = _calls.attention(q, k, v, pattern, **options)
        return mask.layout.run(program, inputs, **numbers)["out"], None
