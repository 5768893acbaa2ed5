"""The gradients of every attention program against PyTorch's autograd in f64."""

import math

import pytest
import torch

from benchmarks import layers
from problems import LAYOUTS, PROGRAMS, case, make, usual
from training import check, compare, layer, train, upstream_of

sanitize = pytest.mark.sanitize
#: One for each way to visit keys.
KINDS = ["causal", "block_sparse", "sparse_gqa", "sparse_mla"]
DTYPES = [pytest.param("bf16", marks=sanitize), "f16", "f32"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("program", PROGRAMS)
def test_types(program, dtype):
    check(usual(program, dtype=dtype))


@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
@pytest.mark.parametrize("program", layers.LAYERS)
def test_layers(program, dtype):
    check(layer(program, dtype, 2, 133, 2503))


@pytest.mark.cuda_only
@pytest.mark.parametrize("program", layers.LAYERS)
def test_layers_from_the_first_token_and_far_from_it(program):
    check(layer(program, "bf16", 1, 1101, 1101))
    check(layer(program, "bf16", 1, 37, 40_003))


@sanitize
@pytest.mark.parametrize("program", layers.LAYERS)
def test_layers_with_a_gradient_on_lse(program):
    problem = layer(program, "bf16", 1, 21, 2503)
    check(problem, upstream_of(problem, ("out", "lse")))


@pytest.mark.parametrize("program", PROGRAMS)
def test_lengths(program):
    for S, N in (1, 777), (3, 130), (129, 129), (256, 512), (300, 77), (1000, 1153):
        print(f"S = {S}, N = {N}")
        check(usual(program, B=1, S=S, N=N))


@pytest.mark.parametrize(
    ("D", "Dv"), [(64, 64), (96, 96), (192, 128), (192, 192), (256, 256), (576, 512)]
)
@pytest.mark.parametrize("program", ["causal", "block_sparse", "sparse_gqa"])
def test_head_sizes(program, D, Dv):
    check(make(program, D=D, Dv=Dv))


@pytest.mark.parametrize(
    ("program", "sizes"),
    [
        case("causal", H=1, G=1, D=64),
        case("causal", sanitize, H=6, G=2, D=40),
        case("causal", H=12, G=1),
        case("causal", H=1, G=1, D=1024),
        case("causal", sanitize, H=3, G=1, D=33, Dv=7, dtype="f32"),
        case("sliding_window", H=24, G=2, D=256),
        case("sparse_gqa", sanitize, H=9, G=3, D=40, dtype="f16"),
        case("sparse_gqa", H=24, G=2, D=256),
        case("sparse_gqa", H=80, G=1, D=33),
        case("sparse_mla", H=5, D=96, Dv=64),
        case("sparse_mla", H=16, D=576, Dv=512, K=1),
        case("sparse_mla", sanitize, H=80, D=512, K=333),
        case("sparse_mla", H=128, D=576, Dv=512, K=2051, S=67, N=40_003),
    ],
)
def test_heads(program, sizes):
    check(make(program, **sizes))


@pytest.mark.parametrize("program", ["sliding_window", "documents", *KINDS, "dilated_global_bias"])
def test_many_more_work_items_than_multiprocessors(program):
    heads = {} if program == "sparse_mla" else {"H": 16, "G": 4}
    check(usual(program, B=2, S=2100, N=2300, **heads))


@pytest.mark.parametrize("outputs", [("lse",), ("out", "lse")], ids="+".join)
@pytest.mark.parametrize("program", [*KINDS, "attention_sinks"])
def test_a_gradient_on_lse(program, outputs):
    problem = usual(program)
    check(problem, upstream_of(problem, outputs))


@pytest.mark.parametrize(
    ("program", "name"),
    [
        *((program, name) for program in ("causal", "sparse_gqa") for name in "qkv"),
        *(("sparse_mla", "q"), ("sparse_mla", "kv")),
        *(("attention_sinks", "sinks"), ("dilated_global_bias", "bias")),
    ],
)
def test_one_gradient_alone(program, name):
    check(usual(program), names=[name])


def broadcast(tensor):
    return tensor[:, :1].expand_as(tensor)


@pytest.mark.parametrize("layout", [*LAYOUTS, "broadcast"])
@pytest.mark.parametrize("program", KINDS)
def test_strides(program, layout):
    problem = usual(program)
    arrange = LAYOUTS.get(layout, broadcast)
    upstream = {"out": arrange(upstream_of(problem)["out"])}
    check(problem, upstream)
    if layout in LAYOUTS:
        check(problem.with_inputs(arrange), upstream)


@pytest.mark.parametrize("program", KINDS)
def test_empty_tensors(program):
    for sizes in (
        {"B": 0},
        {"S": 0},
        {"N": 0},
        {"K": 0} if "sparse_" in program else {"S": 0, "N": 0},
    ):
        print(sizes)
        problem = usual(program, **sizes)
        for name, gradient in train(problem, upstream_of(problem))[1].items():
            assert gradient.shape == problem.inputs[name].shape
            assert not gradient.any(), name


@pytest.mark.parametrize("program", KINDS)
def test_empty_rows_have_no_gradient(program):
    problem = usual(program, S=601, N=333)
    if program == "block_sparse":
        problem.inputs["blocks"][:, 1, 0] = False
    upstream = upstream_of(problem, ("out", "lse"))
    outputs, found = train(problem, upstream)
    compare(problem, upstream, outputs, found)
    empty = outputs["lse"] == -math.inf
    assert empty.any()
    assert not found["q"][empty].any()


@sanitize
@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("program", ["sparse_gqa", "sparse_mla"])
def test_keys_that_no_list_names_may_hold_nan(program, deterministic):
    problem = usual(program)
    lists = problem.inputs["indices"]
    lists[lists % 3 == 0] = -1
    upstream = upstream_of(problem)
    spoiled = problem.with_inputs(torch.clone)
    keys = spoiled.inputs.keys() & {"k", "v", "kv"}
    for name in keys:
        spoiled.inputs[name][:, ::3] = math.nan
    outputs, found = train(spoiled, upstream, deterministic=deterministic)
    compare(problem, upstream, outputs, found)
    for name in keys:
        assert not found[name][:, ::3].any()
