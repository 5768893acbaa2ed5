"""What the operator refuses, and when."""

from dataclasses import replace

import numpy as np
import pytest
from nodes import LOCAL, VECTORS, integers, node_of

BASE = node_of(VECTORS["empty_selection"])
WINDOWED = LOCAL | {"local_window_size": 1}


def halves(*shape):
    return np.zeros(shape, np.float16)


TABLES = {"do_rotary": 1, "cos_cache": halves(1, 4), "sin_cache": halves(1, 4)}


def vector_but(**changes):
    return node_of(VECTORS["empty_selection"] | changes)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"num_heads": None}, "num_heads is required"),
        ({"num_heads": 0}, "num_heads must be from 1"),
        ({"num_heads": 2**63 - 1, "kv_num_heads": 2**63 - 1}, "num_heads must be from 1"),
        ({"kv_num_heads": 2}, r"kv_num_heads \(2\) must divide"),
        ({"output_bf16": 1}, "does not implement output_bf16"),
        ({"is_causal": 0}, "is_causal must be 1"),
        ({"attention_mode": "dense"}, 'attention_mode must be .* but is "dense"'),
        ({"selected_kv_source": "paged"}, 'selected_kv_source must be .* but is "paged"'),
        ({"selected_kv_source": "auxiliary"}, "selected_only needs selected_kv_source main"),
        ({"attention_mode": "local_plus_selected"}, "local_plus_selected needs auxiliary"),
        (LOCAL, "local_window_size must be from 1"),
        ({"local_window_size": 0}, "local_window_size must be from 1"),
        ({"do_rotary": 2}, "do_rotary must be 0 or 1"),
        ({"rotary_offset": -8}, "rotary_offset must be from 0"),
        ({"scale": -1.0}, "scale must be finite and not negative"),
        ({"scale": float("nan")}, "scale must be finite"),
        ({"scale": 1}, "scale must be a float, but is an int"),
        ({"qk_norm_epsilon": 0.0}, "qk_norm_epsilon must be finite and positive"),
        ({"num_heads": 2, "query": halves(1, 1, 9)}, "multiple of num_heads = 2, but is 9"),
        ({"key": None, "value": None}, "packed query must be a positive multiple .* 3, but is 8"),
        ({"query": halves(1, 8)}, "query must have rank 3"),
    ],
)
def test_no_session_is_made(provider, changes, cause):
    with pytest.raises(Exception, match=cause):
        provider.session(BASE.but(**changes))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"selected_counts": integers([0, 0])}, r"selected_counts must be .* \[1\], but is \[2\]"),
        ({"selected_indices": integers([-1])}, "selected_indices must be"),
        ({"seqlens_k": integers([0, 0])}, "seqlens_k must be"),
        ({"key": None}, "key and value must be given together"),
        ({"key": halves(1, 1, 16)}, "key must be"),
        ({"past_value": None}, "past_key and past_value must be given together"),
        ({"past_value": halves(1, 1, 2, 8)}, "past_value must be"),
        ({"auxiliary_key": halves(1, 1, 1, 8)}, "main takes no auxiliary_key"),
        (WINDOWED, "auxiliary needs auxiliary_key"),
        (WINDOWED | {"auxiliary_key": halves(1, 1, 1, 8)}, "auxiliary_value is required"),
        ({"do_rotary": 1}, "do_rotary needs cos_cache"),
        (TABLES | {"sin_cache": halves(2, 4)}, "sin_cache must be"),
        (TABLES | {"rotary_offset": 4}, "multiple of 8"),
        (TABLES | {"rotary_offset": 8, "do_rotary": 0}, "fit between rotary_offset"),
        ({"position_ids": np.zeros(1, np.int64)}, "position_ids must be"),
        ({"q_norm_weight": halves(8)}, "must be given together"),
        ({"committed_length": integers([0])}, "does not implement the input committed_length"),
        ({"key_scale": np.ones(8, np.float32)}, "does not implement the input key_scale"),
        ({"head_sink": halves(2)}, "head_sink must be"),
        ({"total_sequence_length": integers([1, 1])}, "must be a scalar"),
        ({"total_sequence_length": integers(0)}, "total_sequence_length must be from"),
        ({"total_sequence_length": integers(2)}, "capacity of 1, but is 2"),
        (
            {"past_key": None, "past_value": None, "total_sequence_length": integers(2)},
            "without a past",
        ),
        ({"query": halves(1, 0, 8)}, "no size of 0"),
    ],
)
def test_call_is_refused(provider, changes, cause):
    node = BASE.but(**changes)
    with pytest.raises(Exception, match=f"INVALID_ARGUMENT.*{cause}"):
        provider.session(node).run(None, node.inputs)


def test_bad_symbolic_width_is_refused_by_the_call(provider):
    node = replace(BASE.but(key=None, value=None), declared={"query": [1, 1, "W"]})
    session = provider.session(node)
    with pytest.raises(Exception, match="packed query must be a positive multiple"):
        session.run(None, node.inputs)


def test_validation_status_is_refused(provider):
    node = replace(BASE, outputs=("output", "validation_status"))
    with pytest.raises(Exception, match="does not implement the output validation_status"):
        provider.session(node).run(None, node.inputs)


def test_head_size_has_a_limit(provider):
    node = vector_but(H=1025)
    with pytest.raises(Exception, match="1024"):
        provider.session(node).run(None, node.inputs)


TWO_TOKENS = {"q": [1, 1], "k": [3, 3], "v": [9, 9], "pk": [0, 0], "pv": [0, 0], "len": 2}


@pytest.mark.parametrize(
    ("code", "node"),
    [
        (1, vector_but(cnt=[3])),
        (1, vector_but(cnt=[-1])),
        (2, vector_but(idx=[[0, -1]])),
        (3, vector_but(cnt=[1])),
        (4, vector_but(idx=[[1, -1]], cnt=[1])),
        (4, vector_but(W=1, ak=[0, 0], idx=[[2, -1]], cnt=[1])),
        (4, node_of(VECTORS["webgpu_index_out_of_range"])),
        (5, vector_but(idx=[[0, 0]], cnt=[2])),
        (6, vector_but(**TWO_TOKENS, idx=[[1], [1]], cnt=[1, 1])),
        (7, vector_but(pk=[0] * 3, pv=[0] * 3, len=2).but(seqlens_k=integers([2]))),
        (7, BASE.but(seqlens_k=integers([-1]))),
        (8, node_of(VECTORS["webgpu_position_out_of_range"])),
        (8, vector_but(**TWO_TOKENS, idx=[[0], [0]], cnt=[1, 1]).but(**TABLES)),
    ],
)
def test_strict_check_refuses_before_the_cache_changes(provider, code, node):
    past = node.inputs["past_value"].copy()
    with pytest.raises(Exception, match=f"validation failed with code {code}:"):
        provider.run(node, strict=True, shared=True)
    assert np.array_equal(node.inputs["past_value"], past)


def test_the_environment_turns_the_strict_check_on(provider, monkeypatch):
    node = vector_but(cnt=[3])
    provider.run(node)
    monkeypatch.setenv("ORT_DYNAMIC_SPARSE_ATTENTION_STRICT_VALIDATION", "1")
    provider.run(node, strict=False)
    # On a GPU this call is captured in a graph.
    with pytest.raises(Exception, match="capture" if provider.name == "cuda" else "code 1"):
        provider.run(node)
