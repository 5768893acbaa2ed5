"""Random problems, and their comparison with the f64 reference."""

import functools
import math

import pytest
import torch

import sparse_attn
from benchmarks import reference
from benchmarks.checks import SELECTING
from benchmarks.reference import Problem

DEVICE = "cuda"  # conftest.py sets it from --device.
TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
PARAMETERS = {
    "attention_sinks": {"window": 40},
    "block_sparse": {"block_q": 128, "block_k": 128},
    "dilated_global_bias": {"window": 13, "dilation": 11, "global_tokens": 3},
    "neighborhood_2d": {"width": 23, "kernel": 5},
    "prefix_lm": {"prefix": 290},
    "sliding_window": {"window": 150},
    "softcap": {"cap": 2.0},
}

load = functools.cache(sparse_attn.load)
#: Other folders have the programs that score keys or write a cache. The last one here has a user's
#: own mask, and a score region with a learned bias.
PROGRAMS = [
    *(
        name
        for name in sparse_attn.programs()
        if name not in SELECTING
        and "out" in load(name).outputs
        and "k_cache" not in load(name).inputs
    ),
    "dilated_global_bias",
]


def normal(*shape, dtype="bf16"):
    return torch.randn(shape, device=DEVICE).to(TYPES[dtype])


def integers(values):
    return torch.tensor(values, dtype=torch.int32, device=DEVICE)


def random_lists(B, S, N, K):
    """Unsorted, with repeats and every kind of empty slot. Rows range from full to empty."""
    lists = torch.randint(max(N, 1), (B, S, K), dtype=torch.int32, device=DEVICE)
    draw = torch.rand(B, S, K, device=DEVICE) / torch.rand(B, S, 1, device=DEVICE) ** 4
    for limit, empty in ((0.8, -1), (0.4, N), (0.2, 2**31 - 1), (0.1, -(2**31))):
        lists[draw < limit] = empty
    lists[:, 1::17] = -1
    lists[:, 2::17, : K // 2] = -1
    return lists


def make(program, B=2, S=333, N=601, H=4, G=2, D=128, Dv=None, K=200, dtype="bf16", **parameters):
    """The default lengths are no multiple of any tile."""
    if DEVICE == "cpu":
        S, N, K = (length if length < 64 else 33 + length // 32 for length in (S, N, K))
    parameters = PARAMETERS.get(program, {}) | parameters
    inputs = {"q": normal(B, S, H, D, dtype=dtype)}
    if program == "sparse_mla":
        inputs["kv"] = normal(B, N, D, dtype=dtype)
        parameters = {"value_dim": Dv or D, "scale": D**-0.5} | parameters
    else:
        inputs["k"] = normal(B, N, G, D, dtype=dtype)
        inputs["v"] = normal(B, N, G, Dv or D, dtype=dtype)

    match program:
        case "sparse_mla" | "sparse_gqa":
            inputs["indices"] = random_lists(B, S, N, K)
        case "documents":
            starts = torch.rand(B, N, device=DEVICE) < 5 / max(N, 1)
            inputs["document_ids"] = starts.cumsum(1).int()
        case "block_sparse":
            counts = math.ceil(S / parameters["block_q"]), math.ceil(N / parameters["block_k"])
            inputs["blocks"] = torch.rand(B, H, *counts, device=DEVICE) < 0.4
        case "attention_sinks":
            inputs["sinks"] = 3 * normal(H, dtype="f32")
        case "dilated_global_bias":
            inputs["bias"] = normal(H, 37, dtype=dtype)
    return Problem(program, inputs, parameters)


def usual(program, **sizes):
    """Heads at which the program takes its tuned schedule."""
    latent = {"H": 64, "D": 576, "Dv": 512} if program == "sparse_mla" else {}
    return make(program, **(latent | sizes))


def inside(tensor, margins, fill):
    """A copy of `tensor` as a slice of a larger one, which is returned too."""
    margins = [*margins, *[0] * tensor.dim()][: tensor.dim()]
    whole = tensor.new_full([n + 2 * m for n, m in zip(tensor.shape, margins, strict=True)], fill)
    part = whole[tuple(slice(m, m + n) for n, m in zip(tensor.shape, margins, strict=True))]
    return part.copy_(tensor), whole


def poison(tensor):
    return math.nan if tensor.is_floating_point() else 1


LAYOUTS = {
    "heads_first": lambda t: t.transpose(1, -2).contiguous().transpose(1, -2),
    "last_axis_strided": lambda t: t.transpose(-1, -2).contiguous().transpose(-1, -2),
    "unaligned": lambda t: inside(t, [0] * (t.dim() - 1) + [1], poison(t))[0],
}


def run(problem, **outputs):
    """Outputs start as NaN, so that an element that is never written shows."""
    q = problem.inputs["q"]
    width = problem.values.shape[-1]
    outputs = {
        "out": q.new_full((*q.shape[:3], width), math.nan),
        "lse": q.new_full(q.shape[:3], math.nan, dtype=torch.float32),
    } | outputs
    return load(problem.source)(**problem.inputs, **problem.parameters, **outputs)


def places(wrong):
    return f"{int(wrong.sum())} of {wrong.numel()} rows; [b, s, h] = {wrong.nonzero()[:6].tolist()}"


def compare(outputs, problem):
    __tracebackhide__ = True
    out, lse = outputs.out.double(), outputs.lse.double()
    expected, expected_lse = reference.attention(problem)
    tolerance = reference.TOLERANCE[outputs.out.dtype]
    assert out.shape == expected.shape

    # The norm of a whole tensor can hide one wrong row. An empty row must be exactly 0.
    wrong = ~((out - expected).norm(dim=-1) <= 10 * tolerance * expected.norm(dim=-1))
    error = reference.relative_error(out, expected)
    if wrong.any():
        raise AssertionError(f"out (error {error:.1e}, {out.isnan().sum()} NaN): {places(wrong)}")
    assert error <= tolerance

    empty = expected_lse == -math.inf
    difference = torch.where(lse == expected_lse, 0, lse - expected_lse).abs()
    if (wrong := ~(difference <= 2e-2)).any():
        raise AssertionError(f"lse (off by {difference.max():.1e}): {places(wrong)}")
    if outputs.out.dtype == torch.float32:
        assert reference.relative_error(lse[~empty], expected_lse[~empty]) <= tolerance


def check(problem, **outputs):
    __tracebackhide__ = True
    compare(run(problem, **outputs), problem)


def same_bits(a, b):
    return all(torch.equal(x, y) for x, y in zip(a, b, strict=True))


def case(program, *marks, **sizes):
    """A parameter set for `make`, with a readable id."""
    words = [program, *(v if k == "dtype" else f"{k}{v}" for k, v in sizes.items())]
    return pytest.param(program, sizes, id="-".join(words), marks=marks)
