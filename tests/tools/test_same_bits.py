"""What `--deterministic` promises: bits that depend neither on the run nor on other queries."""

import numpy as np
import pytest
import tensor_files
from command_line import Backend, program_text

H, D = 4, 32
QUERY_SIDE = {"q", "d_out", "scores", "indices"}


@pytest.fixture(params=["sm_90a", "cuda"])
def hopper(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSE_ATTN_SIM_TIMING", "random")
    return Backend(request.param, tmp_path)


def run(backend, program, inputs, dtype="bf16", options=("--deterministic",)):
    path, source, target = (backend.folder / name for name in ("p.mlir", "in", "out"))
    path.write_text(program)
    source.write_bytes(tensor_files.join(*tensor_files.pack(inputs, dtype)))
    backend.call(path, "--inputs", source, "--outputs", target, "--backward", *options)
    return tensor_files.read(target)


def draw(B, S, N, seed=0):
    random = np.random.default_rng(seed)
    shapes = {"q": (S, H, D), "d_out": (S, H, D), "k": (N, 1, D), "v": (N, 1, D)}
    return {name: random.standard_normal((B, *shape)) for name, shape in shapes.items()}


ATTEND = "\n%out, %lse = attend %q, %k, %v over(%keys)"
PROGRAMS = {
    "window": program_text("%keys = window(150)" + ATTEND),
    "selection": program_text(
        """%scores = score %q, %k
           %past = causal
           %keys = top_k %scores k(70) among(%past)"""
        + ATTEND
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_query_alone_and_among_others(hopper, name):
    """Alone, it has no batch, no other query and no later key."""
    whole = draw(2, 90, 600)
    among = run(hopper, PROGRAMS[name], whole)
    for row in 37, 89:
        alone = {
            n: x[1:, [row]] if n in QUERY_SIDE else x[1:, : 511 + row] for n, x in whole.items()
        }
        found = run(hopper, PROGRAMS[name], alone)
        for output in "out", "lse", "d_q":
            np.testing.assert_array_equal(found[output][0, 0], among[output][1, row], output)


BIASED_LISTS = program_text(
    """%keys = indices %indices
       %out, %lse = attend %q, %k, %v over(%keys) score(%x, %batch, %head, %t, %s) {
         %distance = arith.subi %t, %s : i32
         %offset = read %bias[%head, %distance] : f32
         %y = arith.addf %x, %offset : f32
         yield %y : f32
       }""",
    inputs="%indices: i32[B, S, K], %bias: f32[H, R]",
    dims="K, R",
)


def biased_lists():
    random = np.random.default_rng(1)
    return draw(2, 24, 30) | {
        "indices": random.integers(-2, 30, (2, 24, 45), dtype=np.int32),
        "bias": random.standard_normal((H, 9)).astype(np.float32),
    }


@pytest.mark.parametrize("dtype", ["bf16", "f32"])
def test_sums_in_any_order(hopper, monkeypatch, dtype):
    results = []
    for seed in range(3):
        monkeypatch.setenv("SPARSE_ATTN_SIM_SEED", str(seed))
        options = "--deterministic", "--check"
        results.append(run(hopper, BIASED_LISTS, biased_lists(), dtype, options))
    for result in results[1:]:
        for name, first in results[0].items():
            np.testing.assert_array_equal(result[name], first, name)


@pytest.mark.parametrize("factor", [2.0**-70, 2.0**100])
def test_sums_of_any_magnitude(hopper, factor):
    inputs = biased_lists()
    plain = run(hopper, BIASED_LISTS, inputs, "f32")
    scaled = run(hopper, BIASED_LISTS, inputs | {"d_out": inputs["d_out"] * factor}, "f32")
    for name in "d_k", "d_v", "d_bias":
        np.testing.assert_array_equal(scaled[name], plain[name] * factor, name)


@pytest.mark.parametrize("term", [np.inf, -np.inf, np.nan])
def test_a_term_that_is_not_finite_spoils_only_its_sums(hopper, term):
    inputs = biased_lists()
    inputs["indices"][0, 20] = [25, *[-1] * 44]
    plain = run(hopper, BIASED_LISTS, inputs, "f32")
    inputs["d_out"][0, 20, 3, 7] = term
    found = run(hopper, BIASED_LISTS, inputs, "f32")
    # Query 20 has position 26.
    for name, place in ("d_v", (0, 25)), ("d_k", (0, 25)), ("d_bias", (3, 1)):
        assert np.isnan(found[name][place]).all(), name
        found[name][place] = plain[name][place]
        np.testing.assert_array_equal(found[name], plain[name], name)
