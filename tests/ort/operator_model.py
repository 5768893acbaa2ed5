"""DynamicSparseAttention in NumPy and f64, one head of one token at a time."""

import numpy as np


def split_heads(node):
    """Queries, keys and values as [B, S, heads, H]."""
    heads, groups = node.attributes["num_heads"], node.attributes["kv_num_heads"]
    given = [node.inputs[name] for name in ("query", "key", "value") if name in node.inputs]
    rows = np.concatenate(given, axis=2).astype(np.float64)
    rows = rows.reshape(*rows.shape[:2], heads + 2 * groups, -1)
    return np.split(rows, [heads, heads + groups], axis=2)


def prepare(node, x, weight, position):
    """The norm and the rotation of one token's heads, each rounded to the node's type."""
    inputs, attributes = node.inputs, node.attributes

    def rounded(values):
        return values.astype(inputs["query"].dtype).astype(np.float64)

    if weight in inputs:
        squares = (x * x).mean(-1, keepdims=True) + attributes.get("qk_norm_epsilon", 1e-6)
        x = rounded(x * inputs[weight].astype(np.float64) / np.sqrt(squares))
    if not attributes.get("do_rotary") or not 0 <= position < len(inputs["cos_cache"]):
        return x
    cos, sin = (inputs[name][position].astype(np.float64) for name in ("cos_cache", "sin_cache"))
    pair, offset = np.arange(len(cos)), attributes.get("rotary_offset", 0)
    if attributes.get("rotary_interleaved"):
        first, second = offset + 2 * pair, offset + 2 * pair + 1
    else:
        first, second = offset + pair, offset + pair + len(cos)
    y = x.copy()
    y[:, first] = x[:, first] * cos - x[:, second] * sin
    y[:, second] = x[:, second] * cos + x[:, first] * sin
    return rounded(y)


def softmax_mix(logits, values, sink):
    if not len(logits):
        return 0
    top = max(logits.max(), sink)
    weights = np.exp(logits - top)
    return weights @ values / (weights.sum() + np.exp(sink - top))


def compute(node):
    inputs, attributes = node.inputs, node.attributes
    wide = {name: x.astype(np.float64) for name, x in inputs.items()}
    q, k, v = split_heads(node)
    batch, tokens, heads, size = q.shape
    empty = np.zeros((batch, k.shape[2], tokens, size))
    keys, values = wide.get("past_key", empty).copy(), wide.get("past_value", empty).copy()
    sinks = wide.get("head_sink", [0 if attributes.get("smooth_softmax") else -np.inf] * heads)
    local = attributes.get("attention_mode") == "local_plus_selected"
    out = np.zeros(q.shape)

    for b, s in np.ndindex(batch, tokens):
        length = int(inputs["seqlens_k"][b]) + 1
        slot, row = length - tokens + s, b * tokens + s
        fits = tokens <= length <= keys.shape[2]
        position = int(inputs["position_ids"][b, s]) if "position_ids" in inputs else slot
        query = prepare(node, q[b, s], "q_norm_weight", position)
        if fits:
            keys[b, :, slot] = prepare(node, k[b, s], "k_norm_weight", position)
            values[b, :, slot] = v[b, s]
        listed = inputs["selected_indices"][row, : max(inputs["selected_counts"][row], 0)]
        main = [j for j in listed if 0 <= j <= slot]
        if local:
            main = range(max(0, slot - attributes["local_window_size"] + 1), slot + 1)
        main = list(main) if fits else []
        for n in range(heads):
            g = n // (heads // k.shape[2])
            seen_keys, seen_values = keys[b, g, main], values[b, g, main]
            if local:
                far_keys = wide["auxiliary_key"][b, g]
                far_values = wide.get("auxiliary_value", wide["auxiliary_key"])[b, g]
                far = [j for j in listed if 0 <= j < len(far_keys)]
                seen_keys = np.concatenate([seen_keys, far_keys[far]])
                seen_values = np.concatenate([seen_values, far_values[far]])
            logits = attributes.get("scale", size**-0.5) * (seen_keys @ query[n])
            out[b, s, n] = softmax_mix(logits, seen_values, sinks[n])
    return {"output": out.reshape(batch, tokens, -1), "present_key": keys, "present_value": values}
