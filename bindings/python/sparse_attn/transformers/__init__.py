"""Sparse attention in the models of transformers.

enable(model)  # glm5_next, deepseek_v32, glm_moe_dsa, qwen4_exp or deepseek_v4
model.set_attn_implementation(register("recent", window(1024) | prefix(4)))  # any other
"""

import functools
from typing import Any, TypeVar

from transformers import AttentionInterface, AttentionMaskInterface

from sparse_attn._error import Error
from sparse_attn.patterns import Pattern, ScoreFunction
from sparse_attn.transformers import _interface, _switching

__all__ = ["disable", "enable", "register"]

Model = TypeVar("Model")


def enable(model: Model, *, index_fp8: bool = False, group: Any = None) -> Model:
    """Makes a model that chooses its keys use our selection and attention, and returns it.

    Its weights and its config stay as they are. With `index_fp8` the indexer scores in FP8.
    With a process `group`, the model takes each rank's `distributed.shard` of the tokens.
    """
    _switching.enable(model, bool(index_fp8), group)
    return model


def disable(model: Model) -> Model:
    """Undoes `enable`, and returns the model."""
    _switching.disable(model)
    return model


def register(
    name: str,
    pattern: Pattern | _interface.Chooser | None = None,
    *,
    score_mod: ScoreFunction | None = None,
    group: Any = None,
) -> str:
    """Makes `name` an `attn_implementation` that attends over a pattern, and returns the name.

    The model's own causality, window and padding still hold. `pattern` may be a function of the
    attention module, q [B, S, H, D] and k [B, N, G, D], which gives that call's pattern or None.
    With a process `group`, models take each rank's `distributed.shard` of tokens and positions.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise Error(f"'name' must be an identifier, got {name!r}")
    known = AttentionInterface().get(name)
    taken = known is not None and not isinstance(known, _interface.Attention)
    # transformers takes a name that holds one of these words for its own implementation.
    if taken or any(word in name for word in ("eager", "flash", "flex_attention", "sdpa")):
        raise Error(f"'name' must not be that of another implementation, got {name!r}")
    if not (pattern is None or isinstance(pattern, Pattern) or callable(pattern)):
        raise Error(f"'pattern' must be a Pattern or a function, got {type(pattern).__name__}")
    if not (score_mod is None or callable(score_mod)):
        raise Error(f"'score_mod' must be a function, got {type(score_mod).__name__}")
    AttentionInterface.register(name, _interface.Attention(pattern, score_mod, group is not None))
    AttentionMaskInterface.register(name, functools.partial(_interface.make_mask, group))
    return name
