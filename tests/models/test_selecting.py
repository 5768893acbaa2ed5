"""index_scores, top_k and top_p against PyTorch."""

import pytest
import torch

from benchmarks import models
from benchmarks.selection import Ranking, members

sanitize = pytest.mark.sanitize


def draw(backend, small, real, dtype=torch.bfloat16):
    return models.Draw(*backend.pick(small, real), backend.device, dtype)


@pytest.mark.parametrize(
    ("dtype", "heads", "fp8"),
    [
        ("float32", 8, 0),
        pytest.param("bfloat16", 64, 0, marks=sanitize),
        pytest.param("bfloat16", 64, 1, marks=sanitize),
        ("float16", 32, 1),
    ],
)
def test_index_scores(backend, dtype, heads, fp8):
    inputs = draw(backend, (2, 9, 131), (2, 131, 1101), getattr(torch, dtype))
    backend.check(models.index_scores(inputs, heads, backend.pick(32, 128), fp8))


def exactly(backend, problem):
    """Ties go to the lower index, so there is one right answer."""
    scores = problem.inputs["scores"]
    outputs = backend.run(problem)
    expected = Ranking(scores.double(), problem.parameters["k"]).best()
    assert torch.equal(members(outputs["indices"], scores.shape[1]), expected)
    assert torch.equal(outputs["counts"], expected.sum(1).int())


@pytest.mark.parametrize(
    ("small", "real"),
    [
        pytest.param((5, 700, 64), (9, 5001, 333), marks=sanitize, id="few"),
        pytest.param((5, 30, 64), (700, 1500, 2048), id="short"),
        pytest.param((9, 1000, 1), (1000, 32768, 2048), id="many"),
        pytest.param((2, 5001, 3000), (3, 1_000_003, 70_000), id="long"),
    ],
)
def test_top_k(backend, small, real):
    rows, length, k = backend.pick(small, real)
    problem = models.top_k(models.Draw(1, rows, length, backend.device), k)
    exactly(backend, problem)
    scores = problem.inputs["scores"]
    scores.mul_(2).round_()  # Many ties, and zeros of both signs.
    scores[0] = 1
    scores[1, ::3] = -torch.inf
    scores[1, 1::7] = torch.inf
    exactly(backend, problem)


@pytest.mark.parametrize("p", [0.3, pytest.param(0.9, marks=sanitize), 0.99, 1.0])
def test_top_p(backend, p):
    inputs = draw(backend, (1, 7, 700), (1, 131, 20_011))
    backend.check(models.top_p(inputs, p, backend.pick(64, 2048)))
