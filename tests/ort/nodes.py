"""Nodes to test: onnxruntime's own vectors, and seeded random ones."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
from sessions import Node

TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
LOCAL = {"attention_mode": "local_plus_selected", "selected_kv_source": "auxiliary"}
#: From the tests of onnxruntime's operator. A row is a head's vector, or one number for all of it.
VECTORS = {
    vector["name"]: vector
    for vector in json.loads(Path(__file__).with_name("vectors.json").read_text())
}


def integers(values):
    return np.array(values, np.int32)


def rows_of(vector, name, heads=1):
    """[1, rows, heads * H]"""
    size = vector.get("H", 8)
    return np.array([[np.tile(np.broadcast_to(row, size), heads) for row in vector[name]]], float)


def node_of(vector, dtype=np.float16):
    heads, size = vector.get("N", 1), vector.get("H", 8)
    new = {
        "query": rows_of(vector, "q", heads),
        "key": rows_of(vector, "k"),
        "value": rows_of(vector, "v"),
    }
    floats = {"query": np.concatenate(list(new.values()), 2)} if vector.get("packed") else new
    caches = {"pk": "past_key", "pv": "past_value", "ak": "auxiliary_key", "av": "auxiliary_value"}
    floats |= {name: rows_of(vector, key)[None] for key, name in caches.items() if vector.get(key)}
    attributes = {"num_heads": heads, "kv_num_heads": 1, "smooth_softmax": vector.get("smooth", 0)}
    if vector.get("scale", 1) is not None:
        attributes["scale"] = float(vector.get("scale", 1))
    if "W" in vector:
        shared = int("av" not in vector)
        attributes |= LOCAL | {"local_window_size": vector["W"], "auxiliary_kv_shared": shared}
    if "cos" in vector:
        floats |= {"cos_cache": np.array(vector["cos"]), "sin_cache": np.array(vector["sin"])}
        attributes["do_rotary"] = 1
        attributes["rotary_interleaved"] = vector.get("interleaved", 0)
        attributes["rotary_offset"] = vector.get("offset", 0)
    if "norm" in vector:
        floats["q_norm_weight"] = floats["k_norm_weight"] = np.full(size, vector["norm"])
    if "sink" in vector:
        floats["head_sink"] = np.full(heads, vector["sink"])
    inputs = {name: x.astype(dtype) for name, x in floats.items()} | {
        "selected_indices": integers(vector["idx"]),
        "selected_counts": integers(vector["cnt"]),
        "seqlens_k": integers([vector["len"] - 1]),
        "total_sequence_length": integers([vector["len"]]),
    }
    if "pos" in vector:
        inputs["position_ids"] = np.array([vector["pos"]], np.int64)
    return Node(attributes, inputs)


def random_node(seed, dtype, heads, groups, size, options, batch=3, tokens=5, room=70, width=20):
    """Passes the strict check. Slots that no token may read hold NaN."""
    random = np.random.default_rng(seed)
    options = options.split()

    def normal(*shape, mean=0, deviation=1):
        return random.normal(mean, deviation, shape).astype(TYPES[dtype])

    room = tokens if "no_past" in options else room
    lengths = random.integers(tokens, room + 1, batch)
    lengths[0] = room
    attributes = {"num_heads": heads, "kv_num_heads": groups}
    inputs = {"seqlens_k": integers(lengths - 1), "total_sequence_length": integers(room)}
    if "packed" in options:
        inputs["query"] = normal(batch, tokens, (heads + 2 * groups) * size)
    else:
        for name, count in (("query", heads), ("key", groups), ("value", groups)):
            inputs[name] = normal(batch, tokens, count * size)
    for name in () if "no_past" in options else ("past_key", "past_value"):
        inputs[name] = normal(batch, groups, room, size)
        for b, length in enumerate(lengths):
            inputs[name][b, :, length - tokens :] = np.nan

    far = width + 13
    if "local" in options:
        attributes |= LOCAL | {"local_window_size": 9, "auxiliary_kv_shared": 1}
        inputs["auxiliary_key"] = normal(batch, groups, far, size)
    if "own_value" in options:
        inputs["auxiliary_value"] = normal(batch, groups, far, size)
    indices = np.full((batch, tokens, width), -1, np.int32)
    for b, s in np.ndindex(batch, tokens):
        choices = random.permutation(far if "local" in options else lengths[b] - tokens + s + 1)
        chosen = choices[: 0 if (b, s) == (1, 0) else random.integers(width // 2, width + 1)]
        indices[b, s, : len(chosen)] = chosen
    inputs["selected_indices"] = indices.reshape(batch * tokens, width)
    inputs["selected_counts"] = integers((indices >= 0).sum(2).ravel())

    if "norm" in options:
        attributes["qk_norm_epsilon"] = 0.125
        for name in ("q_norm_weight", "k_norm_weight"):
            inputs[name] = normal(size, mean=1, deviation=0.2)
    if "half_split" in options or "interleaved" in options:
        offset = 8 if size >= 16 else 0
        attributes |= {"do_rotary": 1, "rotary_offset": offset}
        attributes["rotary_interleaved"] = int("interleaved" in options)
        angles = random.uniform(0, 7, (room, min(32, (size - offset) // 2)))
        inputs["cos_cache"] = np.cos(angles).astype(TYPES[dtype])
        inputs["sin_cache"] = np.sin(angles).astype(TYPES[dtype])
    if "ids" in options:
        inputs["position_ids"] = random.integers(0, room, (batch, tokens))
    if "sink" in options:
        inputs["head_sink"] = normal(heads, mean=1)
    if "smooth" in options:
        attributes["smooth_softmax"] = 1
    return Node(attributes, inputs)
