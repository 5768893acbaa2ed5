"""What is timed. A contender turns a problem into a function that computes its outputs."""

import runpy
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from benchmarks import reference
from benchmarks.reference import Problem

#: Returns the tensor `out`, or outputs by name in a dict or a named tuple.
Run = Callable[[], Any]


@dataclass(frozen=True)
class Contender:
    name: str
    prepare: Callable[[Problem], Run]
    #: The rows that it serves; None for all.
    rows: Collection[str] | None = None
    environment: Mapping[str, str] = field(default_factory=dict)
    #: Makes the problem that it solves, and is checked on, from the row's.
    restate: Callable[[Problem], Problem] = lambda problem: problem


def named(result: Any) -> Mapping[str, torch.Tensor]:
    """What a Run returned."""
    if isinstance(result, torch.Tensor):
        return {"out": result}
    return dict(result if isinstance(result, Mapping) else result._asdict())


def prepare_ours(problem: Problem) -> Run:
    """The whole call is timed, with any planning kernels that it launches."""
    import sparse_attn  # Late, so that the library sees the contender's environment.

    program = sparse_attn.load(problem.source)
    return lambda: program(**problem.inputs, **problem.parameters)


def _heads_first(problem: Problem) -> list[torch.Tensor]:
    return [problem.inputs[name].transpose(1, 2).contiguous() for name in "qkv"]


def _dense(problem: Problem) -> Problem:
    """PyTorch aligns a causal mask top left, so with fewer queries than keys it runs unmasked."""
    qkv = {name: problem.inputs[name] for name in "qkv"}
    if problem.first_position == 0:
        return Problem("causal", qkv)
    return Problem("prefix_lm", qkv, {"prefix": problem.keys.shape[1]})


def _prepare_cudnn(problem: Problem) -> Run:
    from torch.nn.attention import SDPBackend, sdpa_kernel

    q, k, v = _heads_first(problem)

    def run() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            out = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=problem.program == "causal", enable_gqa=True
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


def _prepare_topk(problem: Problem) -> Run:
    scores, k = problem.inputs["scores"], problem.parameters["k"]
    return lambda: {"indices": scores.topk(k, sorted=False).indices}


TORCH_PEERS = (
    Contender("cuDNN", _prepare_cudnn, ("causal", "qwen4-long", "qwen4-short"), restate=_dense),
    Contender("torch.topk", _prepare_topk, ("topk", "topk-few")),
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
