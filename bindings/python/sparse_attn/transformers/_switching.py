"""Replaces the forward of a model's attention layers, and gives them a layout for a mask."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from transformers import masking_utils

from sparse_attn._error import Error
from sparse_attn.transformers import _deepseek_v4, _latent, _qwen4_exp
from sparse_attn.transformers._layout import Layout, Shards, refuse_static_cache


class Family(NamedTuple):
    prefix: str  # Of the names of its classes.
    forward: Callable[..., Any]


FAMILIES = {
    "glm5_next_text": Family("Glm5NextText", _latent.glm5_next),
    "deepseek_v32": Family("DeepseekV32", _latent.deepseek_v32),
    "glm_moe_dsa": Family("GlmMoeDsa", _latent.glm_moe_dsa),
    "qwen4_exp_text": Family("Qwen4ExpText", _qwen4_exp.forward),
    "deepseek_v4": Family("DeepseekV4", _deepseek_v4.forward),
}
_POSITIONAL = "input_ids attention_mask position_ids past_key_values inputs_embeds use_cache"


def _lay_out(group: Any, model: Any, positional: tuple[Any, ...], given: dict[str, Any]) -> Any:
    """Runs before a text model, which takes a dict for masks that are already made."""
    given = dict(zip([*_POSITIONAL.split(), "ple_input_ids"], positional, strict=False)) | given
    mask, cache, positions = map(given.get, ("attention_mask", "past_key_values", "position_ids"))
    tokens = (
        given.get("input_ids") if given.get("inputs_embeds") is None else given["inputs_embeds"]
    )
    if tokens is None:
        return None
    past = 0 if cache is None else cache.get_seq_length()
    if any(hasattr(layer, "max_cache_len") for layer in getattr(cache, "layers", ())):
        raise refuse_static_cache()

    documents, uncached = None, cache is None and not given.get("use_cache")
    if group is None and mask is None and positions is not None and uncached:
        if positions.ndim == 3:  # Only a row of its own holds the positions in the text.
            positions = positions[0] if len(positions) != 3 else None
        if positions is not None:
            documents = masking_utils.find_packed_sequence_indices(positions)
    if documents is not None:
        given["use_cache"] = False
    batch, queries = tokens.shape[:2]
    layout = Layout((batch, queries, past + queries), tokens.device, mask, documents)
    if group is not None:
        if not uncached:
            raise Error("with a 'group' there is no cache", "unsupported")
        layout = Shards(layout, model.config, group)
        layout.check(positions)
        given |= {"position_ids": layout.positions, "use_cache": False}

    masks: dict[str, Any] = dict.fromkeys(model.config.layer_types, layout)
    if model.config.model_type in ("glm5_next_text", "qwen4_exp_text"):
        masks.setdefault("qwen_sparse_attention", layout)
        recurrent = masking_utils.create_recurrent_attention_mask(model.config, tokens, mask, cache)
        masks["linear_attention"] = None if recurrent is None else recurrent.bool()
    return (), given | {"attention_mask": masks}


def _parts(model: Any, suffix: str) -> list[tuple[Any, Family]]:
    if not hasattr(model, "modules"):
        raise Error(f"'model' must be a torch.nn.Module, got {type(model).__name__}")
    return [
        (module, family)
        for module in model.modules()
        if (family := FAMILIES.get(getattr(getattr(module, "config", None), "model_type", "")))
        and any(kind.__name__ == family.prefix + suffix for kind in type(module).__mro__)
    ]


def _slot(layer: Any) -> str:
    """Where `accelerate` has wrapped a forward, its wrapper stays."""
    return "_old_forward" if "_old_forward" in vars(layer) else "forward"


def enable(model: Any, index_fp8: bool, group: Any) -> None:
    if not (layers := _parts(model, "Attention")):
        known = ", ".join(name.removesuffix("_text") for name in FAMILIES)
        raise Error(
            f"'model' has no attention layer of {known}; for others, register() a pattern",
            "unsupported",
        )
    if group is not None and not _parts(model, "Model"):
        raise Error("a 'group' needs a whole model, not only its layers", "unsupported")
    if group is not None and layers[0][1] is FAMILIES["qwen4_exp_text"]:
        raise Error("qwen4_exp takes no 'group'", "unsupported")
    disable(model)
    for layer, family in layers:
        layer._stock_forward = vars(layer).get(_slot(layer))
        setattr(layer, _slot(layer), functools.partial(family.forward, layer, index_fp8))
    for text_model, _ in _parts(model, "Model"):
        hook = functools.partial(_lay_out, group)
        text_model._layout_hook = text_model.register_forward_pre_hook(hook, with_kwargs=True)


def disable(model: Any) -> None:
    for layer, _ in _parts(model, "Attention"):
        if "_stock_forward" in vars(layer):
            stock = vars(layer).pop("_stock_forward")
            if stock is None and _slot(layer) == "forward":
                del layer.forward
            else:
                setattr(layer, _slot(layer), stock or type(layer).forward.__get__(layer))
    for text_model, _ in _parts(model, "Model"):
        if hook := vars(text_model).pop("_layout_hook", None):
            hook.remove()
