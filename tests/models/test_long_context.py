"""glm5_next with more pools than a grid's second axis holds, in bounded memory."""

import pytest
import torch

from backends import load
from benchmarks import checks, models

WORKSPACE_LIMIT = 256 << 20
pytestmark = pytest.mark.cuda_only


@pytest.mark.parametrize(("tokens", "fp8"), [(262_144, 0), (262_155, 1), (1_048_576, 1)])
def test_glm5_next(backend, tokens, fp8):
    queries = 4096  # Their scores would take 1 to 4 GiB.
    problem = models.glm5_next(models.Draw(1, queries, tokens, backend.device), index_fp8=fp8)

    # The binding takes the workspace from PyTorch's allocator, and frees it after the launch.
    torch.cuda.reset_peak_memory_stats()
    outputs = load("glm5_next")(**problem.inputs, **problem.parameters)._asdict()
    workspace = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()

    pooled_keys = problem.inputs["index_k"].nbytes // 4
    lists = queries * 512 * 4
    print(f"the workspace takes {workspace / 2**20:.0f} MiB")
    assert 0 < workspace <= WORKSPACE_LIMIT + pooled_keys + lists
    checks.check(problem, outputs, checks.sample(problem, 24))
