"""What is timed. A contender turns a problem into a function that computes `out[B,S,H,Dv]`."""

import runpy
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch

from benchmarks import reference
from benchmarks.reference import Problem

Run = Callable[[], torch.Tensor]


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Callable[[Problem], Run]
    #: The rows that it serves; None for all.
    rows: Collection[str] | None = None
    environment: Mapping[str, str] = field(default_factory=dict)


def prepare_ours(problem: Problem) -> Run:
    """The whole call is timed, with any planning kernels that it launches."""
    import sparse_attn  # Late, so that the library sees the contender's environment.

    program = sparse_attn.load(problem.source)
    return lambda: program(**problem.inputs, **problem.parameters).out


def _heads_first(problem: Problem) -> list[torch.Tensor]:
    return [problem.inputs[name].transpose(1, 2).contiguous() for name in "qkv"]


def _prepare_cudnn(problem: Problem) -> Run:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    q, k, v = _heads_first(problem)

    def run() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            out = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=True, enable_gqa=True
            )
        return out.transpose(1, 2)

    return run


def _prepare_flex(problem: Problem) -> Run:
    """The block mask is built beforehand, once for all heads, and is not timed."""
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    q, k, v = _heads_first(problem)
    mask = create_block_mask(reference.mask(problem), None, None, q.shape[2], k.shape[2], q.device)
    modifier = reference.score_modifier(problem)
    compiled = torch.compile(flex_attention, dynamic=False)
    return lambda: compiled(q, k, v, modifier, mask, enable_gqa=True).transpose(1, 2)


TORCH_PEERS = (
    Contender("cuDNN", _prepare_cudnn, ("causal",)),
    # Every contender has a process already, so Inductor needs no pool of its own.
    Contender(
        "Flex",
        _prepare_flex,
        ("window", "documents", "blocks", "custom"),
        {"TORCHINDUCTOR_COMPILE_THREADS": "1"},
    ),
)


def load_peer(path: Path) -> Contender:
    """Reads a plug-in, which defines NAME, ROWS and prepare(problem). See docs/python.md."""
    plugin = runpy.run_path(str(path.resolve()))
    if missing := [name for name in ("NAME", "ROWS", "prepare") if name not in plugin]:
        raise ValueError(f"{path} does not define {' or '.join(missing)}")
    return Contender(plugin["NAME"], plugin["prepare"], plugin["ROWS"])
