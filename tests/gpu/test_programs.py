"""Every program against f64, over types, lengths, head counts and head sizes."""

import pytest
import torch

from problems import PROGRAMS, case, check, make, usual

sanitize = pytest.mark.sanitize


@pytest.mark.parametrize("dtype", [pytest.param("bf16", marks=sanitize), "f16", "f32"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_types(program, dtype):
    check(usual(program, dtype=dtype))


@pytest.mark.parametrize("program", PROGRAMS)
def test_lengths(program):
    for S, N in (1, 1), (1, 777), (3, 130), (129, 129), (256, 512), (300, 77), (1000, 1153):
        print(f"S = {S}, N = {N}")
        check(usual(program, B=1, S=S, N=N))


@pytest.mark.parametrize(
    ("program", "sizes"),
    [
        case("causal", H=1, G=1, D=64),
        case("causal", sanitize, H=6, G=2, D=40),
        case("causal", H=8, G=1, D=96, dtype="f16"),
        case("causal", H=12, G=1),
        case("causal", H=8, G=2, D=192, Dv=128),
        case("causal", sanitize, H=2, G=2, D=256),
        case("causal", H=2, G=1, D=576, Dv=512),
        case("causal", H=2, G=1, D=512, dtype="f16"),
        case("causal", H=2, G=1, D=1024),
        case("causal", H=1, G=1, D=1024, dtype="f32"),
        case("causal", sanitize, H=3, G=3, D=33),
        case("causal", sanitize, H=3, G=1, D=33, Dv=7, dtype="f32"),
        case("causal", D=64, Dv=128),
        case("sliding_window", H=9, G=3, D=64),
        case("sliding_window", H=24, G=2, D=256),
        case("sliding_window", H=16, G=2, D=192, Dv=128, dtype="f16"),
        case("documents", H=8, G=2, D=96),
        case("documents", H=3, G=1, D=64, dtype="f16"),
        case("block_sparse", H=8, G=1, D=64),
        case("block_sparse", H=3, G=3, D=256),
        case("alibi", H=12, G=4, D=64),
        case("attention_sinks", H=16, G=2, D=64),
        case("sparse_gqa", H=2, G=2, D=64),
        case("sparse_gqa", H=9, G=3, D=40, dtype="f16"),
        case("sparse_gqa", H=24, G=2, D=256),
        case("sparse_gqa", H=32, G=4, D=192, Dv=128),
        case("sparse_gqa", H=80, G=1, D=33),
        case("sparse_gqa", H=4, G=1, D=1024),
        case("sparse_mla", H=5, D=96, Dv=64),
    ],
)
def test_heads(program, sizes):
    check(make(program, **sizes))


@pytest.mark.parametrize(
    ("program", "sizes"),
    [
        case("sparse_mla", H=16, D=576, K=333),
        case("sparse_mla", H=64, D=576, K=1),
        case("sparse_mla", H=64, D=576, K=64),
        case("sparse_mla", H=64, D=576, K=2048),
        case("sparse_mla", H=80, D=576, K=333),
        case("sparse_mla", H=128, D=576, K=2048),
        case("sparse_mla", H=16, D=512, K=1),
        case("sparse_mla", H=64, D=512, K=2051),
        case("sparse_mla", sanitize, H=80, D=512, K=333, dtype="f16"),
        case("sparse_mla", H=128, D=512, K=333),
    ],
)
def test_latent(program, sizes):
    check(make(program, S=211, N=3001, Dv=512, **sizes))


@pytest.mark.parametrize(
    ("program", "sizes"),
    [
        case("causal", H=16, G=4),
        case("causal", H=16, G=4, D=64),
        case("sliding_window", H=16, G=4, window=300),
        case("documents", H=16, G=4),
        case("block_sparse", H=16, G=4),
        case("dilated_global_bias", H=16, G=4),
        case("sparse_gqa", H=16, G=4),
    ],
)
def test_many_more_work_items_than_multiprocessors(program, sizes):
    check(make(program, B=3, S=2100, N=2300, **sizes))


@pytest.mark.parametrize(
    ("block_q", "block_k"),
    [(1, 1), (16, 16), (64, 64), pytest.param(48, 100, marks=sanitize), (200, 72), (256, 512)],
)
def test_block_sizes(block_q, block_k):
    check(make("block_sparse", block_q=block_q, block_k=block_k))


def test_window_widths():
    for window in 1, 2, 64, 127, 128, 129, 600, 2**31 - 1:
        print(f"window = {window}")
        check(make("sliding_window", window=window))


@pytest.mark.parametrize(
    ("program", "sizes"),
    [
        case("softcap", cap=50.0),
        case("softcap", cap=50.0, dtype="f16"),
        case("prefix_lm", prefix=0),
        case("prefix_lm", prefix=30),
        case("prefix_lm", prefix=5000),
        case("neighborhood_2d", width=64, kernel=7),
        case("neighborhood_2d", width=3, kernel=8),
        case("dilated_global_bias", window=130, dilation=3, global_tokens=140),
    ],
)
def test_parameters(program, sizes):
    check(make(program, **sizes))


def test_document_ids_in_any_order():
    problem = make("documents")
    ids = problem.inputs["document_ids"]
    for other in ids % 2, -ids, torch.randint_like(ids, 3), torch.zeros_like(ids):
        problem.inputs["document_ids"] = other
        check(problem)
