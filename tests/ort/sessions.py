"""Runs a model of one DynamicSparseAttention node in onnxruntime."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

BIN = Path(os.environ.get("SPARSE_ATTN_BIN_DIR", Path(__file__).parents[2] / "build" / "bin"))
LIB = BIN.parent / "lib"
OPERATOR = LIB / "libsparse_attn_onnxruntime.so"
SLOTS = (
    *("query", "key", "value", "past_key", "past_value", "auxiliary_key", "auxiliary_value"),
    *("selected_indices", "selected_counts", "seqlens_k", "total_sequence_length"),
    *("cos_cache", "sin_cache", "position_ids", "q_norm_weight", "k_norm_weight", "head_sink"),
    *("committed_length", "key_scale", "value_scale"),
)
OUTPUTS = ("output", "present_key", "present_value")


@dataclass
class Node:
    attributes: dict
    inputs: dict
    outputs: tuple = OUTPUTS
    #: Shapes to declare instead of the inputs' own.
    declared: dict = field(default_factory=dict)

    def but(self, **changes):
        """With other inputs or attributes; None leaves one out."""

        def merged(old, is_input):
            new = old | {name: x for name, x in changes.items() if (name in SLOTS) == is_input}
            return {name: x for name, x in new.items() if x is not None}

        return replace(
            self, attributes=merged(self.attributes, False), inputs=merged(self.inputs, True)
        )

    def output_shapes(self):
        batch, tokens, width = self.inputs["query"].shape
        heads, groups = self.attributes["num_heads"], self.attributes["kv_num_heads"]
        size = width // (heads if "value" in self.inputs else heads + 2 * groups)
        past = self.inputs.get("past_key")
        cache = (batch, groups, tokens, size) if past is None else past.shape
        return dict(zip(OUTPUTS, [(batch, tokens, heads * size), cache, cache], strict=True))

    def model(self):
        def wired(slots, given):
            last = max(index for index, name in enumerate(slots) if name in given)
            return [name if name in given else "" for name in slots[: last + 1]]

        node = helper.make_node(
            "DynamicSparseAttention",
            wired(SLOTS, self.inputs),
            wired((*OUTPUTS, "validation_status"), self.outputs),
            domain="com.microsoft",
            **self.attributes,
        )
        inputs = [
            helper.make_tensor_value_info(name, type_of(x), self.declared.get(name, x.shape))
            for name, x in self.inputs.items()
        ]
        floats = type_of(self.inputs["query"])
        types = {name: floats if name in OUTPUTS else TensorProto.INT32 for name in self.outputs}
        outputs = [helper.make_tensor_value_info(name, x, None) for name, x in types.items()]
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph([node], "test", inputs, outputs)
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def type_of(array):
    return helper.np_dtype_to_tensor_dtype(array.dtype)


class Provider:
    def __init__(self, name, monkeypatch):
        self.name, self.monkeypatch = name, monkeypatch
        libraries = {"cpu": OPERATOR, "cuda": LIB / "libort_staging.so"}
        self.library = libraries.get(name, LIB / "libort_simulated.so")
        monkeypatch.setenv("SPARSE_ATTN_ORT_LIBRARY", str(OPERATOR))
        monkeypatch.setenv("SPARSE_ATTN_SIM_ARCH", name)

    def session(self, node, strict=None):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = 1
        options.register_custom_ops_library(str(self.library))
        if strict is not None:
            options.add_session_config_entry("sparse_attn.strict_validation", str(int(strict)))
        self.monkeypatch.setenv("SPARSE_ATTN_ORT_CAPTURE", "0" if strict else "1")
        model = node.model().SerializeToString()
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def run(self, node, strict=None, shared=False, session=None):
        """With `shared`, the presents are the node's own pasts. Other inputs must not change."""
        session = session or self.session(node, strict)
        before = {name: x.tobytes() for name, x in node.inputs.items()}
        dtype, shapes = node.inputs["query"].dtype, node.output_shapes()
        outputs = {name: np.full(shapes[name], np.nan, dtype) for name in node.outputs}
        for kind in ("key", "value") if shared else ():
            outputs[f"present_{kind}"] = node.inputs[f"past_{kind}"]
            del before[f"past_{kind}"]
        binding = session.io_binding()
        for bind, arrays in ((binding.bind_input, node.inputs), (binding.bind_output, outputs)):
            for name, x in arrays.items():
                assert x.flags.c_contiguous
                bind(name, "cpu", 0, type_of(x), list(x.shape), x.ctypes.data)
        session.run_with_iobinding(binding)
        assert all(node.inputs[name].tobytes() == old for name, old in before.items())
        return outputs
