"""Context parallelism. The comparisons are in ranks.py."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import sparse_attn
from sparse_attn import distributed
from sparse_attn._calls import infer_causal

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.mark.parametrize("library", ["gloo", pytest.param("nccl", marks=pytest.mark.cuda_only)])
def test_ranks_give_the_outputs_and_gradients_of_one_process(backend, library, tmp_path):
    """On a GPU they also compile the same kernels at once, into one empty cache."""
    pytest.importorskip("transformers", minversion="5.17")
    ranks = 2 if library == "gloo" else min(2, torch.cuda.device_count())
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += [Path(__file__).with_name("ranks.py"), backend.device, library]
    environment = os.environ | dict.fromkeys(["GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"], "lo")
    environment |= {"OMP_NUM_THREADS": "1", "SPARSE_ATTN_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("agrees") == ranks


def test_which_programs_may_lose_later_keys():
    names = [name for name in sparse_attn.programs() if not name.startswith("dynamic")]
    found = {name: infer_causal(sparse_attn.load(name)) for name in names}
    anywhere = {"block_sparse", "sparse_gqa", "sparse_mla", "top_k", "top_p"}
    unknown = {"prefix_lm", "neighborhood_2d", "index_scores"}
    unknown |= {name for name in found if name.endswith("_loss")}
    assert {name for name, causal in found.items() if causal is False} == anywhere
    assert {name for name, causal in found.items() if causal is None} == unknown


def masked(*lines):
    region = "\n".join([*lines, "%y = arith.cmpi sle, %x, %s : i32", "yield %y : i1"])
    return f"%m = mask(%b, %h, %t, %s) {{{region}}} %c = causal %w = intersect %m, %c"


@pytest.mark.parametrize(
    ("ops", "causal"),
    [
        ("%w = window(4)", True),
        ("%w = window(floordiv(N, 2))", None),
        ('%w = "sparse_attn.causal"() : () -> !sparse_attn.pattern', None),
        ("%w = causal %all:2 = attend %q, %k, %k", None),
        (masked("%x = read %ids[%b, %s] : i32"), True),
        (masked("%i = arith.addi %t, %s : i32", "%x = read %ids[%b, %i] : i32"), None),
        (masked("%f = value(N - S) : i32", "%x = arith.subi %t, %f : i32"), None),
    ],
)
def test_a_program_that_shards_could_change_is_not_guessed(ops, causal):
    program = sparse_attn.Program.from_text(f"""
        sparse_attn.program @p version 1 dims(B, S, N, H, D)
            inputs(%q: float[B, S, H, D], %k: float[B, N, H, D], %ids: i32[B, N]) {{
          {ops}
          %out, %lse = attend %q, %k, %k over(%w)
          return out = %out
        }}""")
    assert infer_causal(program) is causal


def test_a_call_needs_a_process_group():
    with pytest.raises(sparse_attn.Error, match="init_process_group"):
        distributed.shard(torch.zeros(1, 4))
