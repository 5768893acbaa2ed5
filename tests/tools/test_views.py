"""Every built-in program over ragged, padded and paged storage.

The interpreter must give what it gives for each request alone, and kernels are checked against it.
The simulator takes one layout for each program, or all with SPARSE_ATTN_ALL_VIEWS=1.
"""

import functools
import itertools
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from batches import PROGRAMS, Batch
from command_line import Backend

HEADS = {"H": 2, "G": 1, "D": 64, "Dv": 64}
LATENT = {"H": 4, "D": 128, "Hi": 2, "Di": 64, "R": 8, "K": 40, "pool": 4}
SHORT = [(5, 150), (0, 20), (3, 3), (2, 0), (1, 67)]
LONG = [(140, 270), (0, 20), (33, 33), (2, 0), (1, 129)]
# The lengths, the sizes and the parameters.
PROBLEMS = {
    "alibi": (LONG, HEADS, {}),
    "attention_sinks": (LONG, HEADS, {"window": 40}),
    "block_sparse": (LONG, HEADS, {"block_q": 24, "block_k": 50}),
    "causal": (LONG, HEADS, {}),
    "deepseek_v32": (SHORT, LATENT, {"budget": 20, "index_fp8": 1}),
    "deepseek_v32_indexer_loss": (SHORT, LATENT, {}),
    "deepseek_v32_indexer_warmup": (SHORT, LATENT, {}),
    "deepseek_v4_csa": (SHORT, LATENT, {"budget": 8, "window": 20}),
    "deepseek_v4_hca": (SHORT, LATENT, {"pool": 16, "window": 20}),
    "documents": (LONG, HEADS, {}),
    "glm5_next": (SHORT, LATENT, {"budget": 32}),
    "glm5_next_indexer_loss": (SHORT, LATENT, {}),
    "glm5_next_indexer_warmup": (SHORT, LATENT, {}),
    "index_scores": (SHORT, LATENT, {}),
    "minimax_m3": (SHORT, LATENT | HEADS, {"block": 16, "blocks": 3}),
    "moba": (LONG, HEADS, {"block": 32}),
    "neighborhood_2d": (LONG, HEADS, {"width": 15, "kernel": 3}),
    "nsa": (SHORT, HEADS, {"block": 16, "blocks": 4, "window": 20}),
    "prefix_lm": (LONG, HEADS, {"prefix": 100}),
    "qwen4_exp": (SHORT, LATENT | HEADS, {"budget": 32}),
    "sliding_window": (LONG, HEADS, {"window": 50}),
    "softcap": (LONG, HEADS, {"cap": 2}),
    "sparse_gqa": (SHORT, LATENT | HEADS, {}),
    "sparse_mla": (SHORT, LATENT, {}),
    "top_p_attention": (SHORT, LATENT | HEADS, {"p": 0.8}),
}
# Those of the queries and of the keys, and the page size.
LAYOUTS = [
    ("ragged", "ragged", 0),
    ("left_padded", "left_padded", 0),
    ("ragged", "paged", 16),
    ("right_padded", "paged", 7),
]
PADDING = {"lse": -np.inf, "indices": -1}


def test_every_program_with_a_batch_and_no_views_is_listed():
    texts = {path.stem: path.read_text() for path in PROGRAMS.glob("*.mlir")}
    names = {name for name, text in texts.items() if "[B, " in text and "= view " not in text}
    assert names == set(PROBLEMS)


@functools.cache
def batch_of(program):
    lengths, sizes, parameters = PROBLEMS[program]
    return Batch(program, lengths, sizes | parameters)


@functools.cache
def alone(program, backward):
    """Each request's results; with the backward, also the gradient that it was given."""
    batch, parameters = batch_of(program), PROBLEMS[program][2]
    results = []
    with tempfile.TemporaryDirectory() as folder:
        cpu = Backend("cpu", Path(folder))
        for number, request in enumerate(batch.requests):
            inputs, upstream = batch.shared | request, {}
            if backward:
                outputs = alone(program, False)[number]
                name = next(name for name in ("out", "loss", "scores") if name in outputs)
                draw = np.random.default_rng(number).standard_normal(outputs[name].shape)
                upstream = {f"d_{name}": draw if name == "out" else draw.astype(np.float32)}
            options = ["--backward"] * backward
            results.append(
                cpu.run(program, inputs | upstream, options=options, **parameters) | upstream
            )
    return results


def run(backend, program, layout, backward, **longest):
    queries, keys, page = layout
    batch = batch_of(program)
    inputs = batch.stored(queries, keys, page)
    for name in ("d_out", "d_loss", "d_scores"):
        parts = [result.get(name) for result in alone(program, True)] if backward else [None]
        if parts[0] is not None:
            if name == "d_scores":
                room = [(0, batch.longest["N"] - part.shape[2]) for part in parts]
                parts = [
                    np.pad(part, [(0, 0), (0, 0), own])
                    for part, own in zip(parts, room, strict=True)
                ]
            inputs[name] = batch.lay_out(parts, queries, "S")
    options = [f"--views=queries={queries},keys={keys}"] + ["--backward"] * backward
    options += ["--check"] * (backend.name != "cpu")
    return backend.run(
        program, inputs, options=options, **(batch.longest | longest), **PROBLEMS[program][2]
    )


def compare(program, outputs, layout, backward):
    batch, results = batch_of(program), alone(program, backward)
    for name, whole in outputs.items():
        parts = [result[name] for result in results]
        axes = batch.declared[name[2:]][1] if name.startswith("d_") else ["B", "S"]
        if axes[0] != "B":
            np.testing.assert_allclose(whole, sum(parts), rtol=1e-2, atol=1e-3, err_msg=name)
            continue
        expected = np.full_like(whole, PADDING.get(name, 0))
        places = batch.rows(layout[axes[1] == "N"], axes[1])
        for part, place in zip(parts, places, strict=True):
            expected[place][(slice(None), *map(slice, part.shape[2:]))] = part[0]
        np.testing.assert_array_equal(whole, expected, err_msg=name)


CASES = [
    (program, layout, backward)
    for program in PROBLEMS
    for layout in LAYOUTS
    for backward in ([False] if layout[1] == "paged" else [False, True])
]


def name_of(value):
    if isinstance(value, bool):
        return "backward" if value else "forward"
    return "-".join(map(str, value)) if isinstance(value, tuple) else value


def simulated():
    if os.environ.get("SPARSE_ATTN_ALL_VIEWS"):
        return [(arch, *case) for arch in ("sm_80", "sm_90a") for case in CASES]
    turns = [("sm_90a", layout, layout == LAYOUTS[0]) for layout in LAYOUTS]
    turns.append(("sm_80", LAYOUTS[2], False))
    return [
        (arch, program, layout, backward)
        for program, (arch, layout, backward) in zip(PROBLEMS, itertools.cycle(turns))
    ]


@pytest.mark.parametrize(("program", "layout", "backward"), CASES, ids=name_of)
def test_as_for_each_request_alone(cpu, program, layout, backward):
    compare(program, run(cpu, program, layout, backward), layout, backward)


@pytest.mark.parametrize(
    ("device", "program", "layout", "backward"),
    simulated() + [("cuda", *case) for case in CASES],
    ids=name_of,
)
def test_kernels(device, program, layout, backward, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSE_ATTN_SIM_TIMING", "random")
    run(Backend(device, tmp_path), program, layout, backward)


@pytest.mark.parametrize("program", ["deepseek_v32", "documents"])
@pytest.mark.parametrize("device", ["sm_90a", "cuda"])
def test_several_rounds(device, program, tmp_path, monkeypatch):
    """A bound this loose leaves the workspace room for only a few queries at a time."""
    monkeypatch.setenv("SPARSE_ATTN_SIM_TIMING", "random")
    run(
        Backend(device, tmp_path),
        program,
        LAYOUTS[0],
        False,
        N=2**24 if "v32" in program else 2**28,
    )
