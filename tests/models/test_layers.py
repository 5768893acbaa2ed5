"""Whole layers on random inputs against PyTorch in f64, with attention on our own lists.

In 16 bits and at the real sizes, a GPU takes its tuned kernels.
"""

import pytest
import torch

from benchmarks import layers, models

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
WITH_FP8 = ["glm5_next", "deepseek_v32", "qwen4_exp", "deepseek_v4_csa"]
SAMPLED_QUERIES = 96


def make(backend, program, dtype, small, real, **given):
    """`small` and `real` are B, S and N."""
    draw = models.Draw(*backend.pick(small, real), backend.device, dtype)
    return getattr(models, program)(draw, **backend.pick(models.SMALL[program], {}) | given)


def check(backend, problem):
    return backend.check(problem, backend.pick(None, SAMPLED_QUERIES))


@pytest.mark.parametrize("program", layers.LAYERS)
def test_bf16(backend, program):
    check(backend, make(backend, program, BF16, (2, 70, 131), (2, 1101, 20_011)))
    # The first queries have no pool to choose, and the next ones fewer than their budget.
    whole = make(backend, program, BF16, (1, 67, 67), (1, 2503, 2503))
    backend.check(whole)


@pytest.mark.parametrize("program", ["nsa", "moba", "top_p_attention"])
def test_f32_of_those_without_a_module(backend, program):
    check(backend, make(backend, program, F32, (2, 131, 131), (2, 2503, 2503)))


@pytest.mark.parametrize("program", WITH_FP8)
def test_fp8_indexer(backend, program):
    check(backend, make(backend, program, BF16, (2, 37, 131), (2, 333, 9001), index_fp8=1))


@pytest.mark.cuda_only
@pytest.mark.parametrize("program", ["glm5_next", "qwen4_exp"])
def test_f16(backend, program):
    check(backend, make(backend, program, F16, None, (1, 333, 9001)))


@pytest.mark.cuda_only
@pytest.mark.parametrize("program", layers.LAYERS)
def test_few_queries_and_few_keys(backend, program):
    for shape in (1, 1, 1), (3, 1, 9001), (1, 3, 3), (1, 130, 130), (2, 5, 2052):
        print(f"B, S, N = {shape}")
        backend.check(make(backend, program, BF16, None, shape))


@pytest.mark.cuda_only
@pytest.mark.parametrize("program", layers.LAYERS)
def test_repeats_have_the_same_bits(backend, program):
    problem = make(backend, program, BF16, None, (2, 1101, 20_011))
    first = backend.run(problem)
    for _ in range(3):
        for name, output in backend.run(problem).items():
            assert torch.equal(output, first[name]), name


@pytest.mark.cuda_only
@pytest.mark.parametrize(("queries", "tokens"), [(4099, 4099), (333, 131_075)])
def test_qwen4_exp_as_dense_tiles_and_gathered(backend, queries, tokens):
    check(backend, make(backend, "qwen4_exp", BF16, None, (2, queries, tokens)))


@pytest.mark.cuda_only
@pytest.mark.sanitize
@pytest.mark.parametrize("program", layers.LAYERS)
def test_a_few_tiles(backend, program):
    fp8 = {"index_fp8": 1} if program == "glm5_next" else {}
    backend.check(make(backend, program, BF16, None, (2, 21, 2503), **fp8))
