"""Shape inference, as a session reports it."""

import subprocess
from dataclasses import replace

import onnxruntime
import pytest
from nodes import random_node
from sessions import OPERATOR

CACHE = ["B", 2, "C", 16]


@pytest.mark.parametrize(
    ("options", "query", "past", "output", "present"),
    [
        ("", ["B", "S", 64], CACHE, ["B", "S", 64], CACHE),
        ("", ["B", "S", "W"], CACHE, ["B", "S", "W"], CACHE),
        ("packed", ["B", "S", 128], CACHE, ["B", "S", 64], CACHE),
        ("packed", ["B", "S", "W"], CACHE, ["B", "S", None], CACHE),
        ("", [None, "S", 64], CACHE, [None, "S", 64], CACHE),
        ("packed", ["B", 5, 128], None, ["B", 5, 64], ["B", 2, None, 16]),
        ("packed no_past", ["B", 5, 128], None, ["B", 5, 64], ["B", 2, 5, 16]),
        ("no_past", ["B", "S", "W"], None, ["B", "S", "W"], []),
        ("", None, CACHE, [], CACHE),
    ],
)
def test_shapes(provider, options, query, past, output, present):
    node = random_node(0, "f16", 4, 2, 16, options)
    node = replace(node, declared={"query": query, "past_key": past, "past_value": past})
    session = provider.session(node)
    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 28):
        present = []
    shapes = [
        [None if "unknown" in str(size) else size for size in found.shape]
        for found in session.get_outputs()
    ]
    assert shapes == [output, present, present]
    assert [found.type for found in session.get_outputs()] == ["tensor(float16)"] * 3
    assert [x.shape for x in session.run(None, node.inputs)] == [*node.output_shapes().values()]


def test_library_exports_only_its_entry_point():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", "-j", OPERATOR], text=True)
    assert listing.split() == ["RegisterCustomOps"]
