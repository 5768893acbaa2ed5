"""The rows of the benchmark table: what is computed, against which peer, and the ratio to reach."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch

from benchmarks import decode, models
from benchmarks.reference import Problem

DOCUMENT_LENGTHS = (700, 3100, 150, 1900, 2500, 333, 1200, 2800, 64, 1500, 937, 1200)

#: Makes a problem on a device, with every length divided by the second argument.
Maker = Callable[[str, int], Problem]


@dataclass(frozen=True)
class Row:
    make: Maker
    peer: str | None = None
    #: The least acceptable ratio of the peer's time to ours, on an H100.
    floor: float | None = None
    timed: Literal["forward", "backward", "both"] = "forward"
    #: The peer's time as its makers give it, for a peer that does not run here.
    published_ms: float | None = None
    #: Whether its contenders need most of the card's memory.
    alone: bool = False


def _normal(device: str, *shape: int) -> torch.Tensor:
    return torch.randn(shape, device=device, dtype=torch.bfloat16)


def _qkv(device: str, length: int) -> dict[str, torch.Tensor]:
    heads = {"q": 32, "k": 8, "v": 8}
    return {name: _normal(device, 1, length, count, 128) for name, count in heads.items()}


def _causal(device: str, divisor: int) -> Problem:
    return Problem("causal", _qkv(device, 16384 // divisor))


def _window(device: str, divisor: int) -> Problem:
    return Problem("sliding_window", _qkv(device, 16384 // divisor), {"window": 1024 // divisor})


def _documents(device: str, divisor: int) -> Problem:
    ids = torch.repeat_interleave(torch.tensor(DOCUMENT_LENGTHS))[::divisor]
    ids = ids.to(device, torch.int32).contiguous()
    return Problem("documents", _qkv(device, len(ids)) | {"document_ids": ids[None]})


def _blocks(device: str, divisor: int) -> Problem:
    count = 128 // divisor
    chosen = (torch.rand(count, count) < 0.1) | torch.eye(count, dtype=torch.bool)
    blocks = chosen.to(device).repeat(1, 32, 1, 1)
    inputs = _qkv(device, 128 * count) | {"blocks": blocks}
    return Problem("block_sparse", inputs, {"block_q": 128, "block_k": 128})


def _latent(H: int, D: int, S: int, N: int, device: str, divisor: int) -> Problem:
    queries, keys, width = S // divisor, N // divisor, 2048 // divisor
    lists = torch.empty(1, queries, width, device=device, dtype=torch.int32)
    for part in lists.split(4096, 1):  # Distinct, unsorted.
        part.copy_(torch.rand(1, part.shape[1], keys, device=device).topk(width).indices)
    inputs = {
        "q": _normal(device, 1, queries, H, D),
        "kv": _normal(device, 1, keys, D),
        "indices": lists,
    }
    return Problem("sparse_mla", inputs, {"value_dim": 512, "scale": D**-0.5})


def _custom(device: str, divisor: int) -> Problem:
    inputs = _qkv(device, 16384 // divisor) | {"bias": _normal(device, 32, 128)}
    parameters = {"window": 512 // divisor, "dilation": 4, "global_tokens": 64 // divisor}
    return Problem("dilated_global_bias", inputs, dict(parameters))


def _model(model: models.Model, S: int, N: int, *lengths: str, **given: int) -> Maker:
    """`lengths` names the parameters that shrink with S and N."""

    def make(device: str, divisor: int) -> Problem:
        draw = models.Draw(1, max(S // divisor, 2), N // divisor, device)
        return model(draw, **given | {name: given[name] // divisor for name in lengths})

    return make


_FP8 = {"budget": 2048, "index_fp8": 1}
ROWS = {
    "causal": Row(_causal, "cuDNN", 1.0),
    "window": Row(_window, "Flex", 1.45),
    "documents": Row(_documents, "Flex", 1.45),
    "blocks": Row(_blocks, "Flex", 1.35),
    "mla64": Row(partial(_latent, 64, 576, 4096, 32768), "FlashMLA", 1.07),
    "mla128": Row(partial(_latent, 128, 576, 4096, 32768), "FlashMLA", 1.1),
    "custom": Row(_custom, "Flex", 1.0),
    "indexer": Row(_model(models.index_scores, 4096, 32768, index_fp8=1), "DeepGEMM", 0.95),
    "indexer32": Row(_model(models.index_scores, 4096, 32768, Hi=32, index_fp8=1), "DeepGEMM"),
    "topk": Row(_model(models.top_k, 4096, 32768, "k", k=2048), "FlashInfer", 1.5),
    "topk-few": Row(_model(models.top_k, 64, 131072, "k", k=2048), "FlashInfer", 1.2),
    "deepseek-v32": Row(
        _model(models.deepseek_v32, 4096, 32768, "budget", **_FP8), "composed", 1.1
    ),
    "glm5-next": Row(_model(models.glm5_next, 4096, 131072, "budget", **_FP8), "composed", 1.1),
    "qwen4-long": Row(_model(models.qwen4_exp, 4096, 131072, "budget", budget=2048), "cuDNN", 3),
    "qwen4-short": Row(_model(models.qwen4_exp, 8192, 8192, "budget", budget=2048), "cuDNN", 0.75),
    "csa": Row(_model(models.deepseek_v4_csa, 4096, 65536, "budget", budget=512, index_fp8=1)),
    "hca": Row(_model(models.deepseek_v4_hca, 4096, 65536)),
    "minimax-m3": Row(_model(models.minimax_m3, 4096, 65536, "block", block=128)),
    "nsa-forward": Row(_model(models.nsa, 4096, 65536, "block", block=64)),
    "moba": Row(_model(models.moba, 4096, 65536, "block", block=512)),
    "decode-1": Row(partial(decode.latent, 1, 64), "FlashMLA", 1.0),
    "decode-64": Row(partial(decode.latent, 64, 64), "FlashMLA", 1.0),
    "decode-128": Row(partial(decode.latent, 128, 128), "FlashMLA", 0.9),
    "causal-bwd": Row(_causal, "cuDNN", 0.9, "backward"),
    "window-bwd": Row(_window, "Flex", 1.25, "backward"),
    "documents-bwd": Row(_documents, "Flex", 1.25, "backward"),
    "blocks-bwd": Row(_blocks, "Flex", 1.15, "backward"),
    "mla-bwd-8k": Row(partial(_latent, 64, 512, 8192, 8192), "cuDNN H200", 0.75, "backward", 12.4),
    "mla-bwd-32k": Row(
        partial(_latent, 64, 512, 32768, 32768), "cuDNN H200", 0.9, "backward", 76.3
    ),
    "nsa": Row(_model(models.nsa, 65536, 65536, "block", block=64), "fla", 1.5, "both", alone=True),
}
