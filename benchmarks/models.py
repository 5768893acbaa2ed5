"""Random problems for the programs that score or choose keys. Defaults are the models' sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from benchmarks.reference import Problem

#: As in real text, a query is much like the one before it: x[t] = KEPT x[t-1] + FRESH noise.
KEPT, FRESH = 0.95, 0.31
#: The inputs that drift so.
DRIFTING = ("q", "index_q", "index_weights")


@dataclass(frozen=True)
class Draw:
    """Normal tensors for B sequences of N tokens, whose last S are the queries."""

    B: int
    S: int
    N: int
    device: str
    dtype: torch.dtype = torch.bfloat16

    def table(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device, dtype=torch.float32)

    def keys(self, *shape: int) -> Tensor:
        return torch.randn(self.B, self.N, *shape, device=self.device, dtype=self.dtype)

    def drifting(self, *shape: int) -> Tensor:
        x = self.table(self.B, self.S, *shape)
        x[:, 1:] *= FRESH
        for distance in (2**i for i in range(9)):  # A scan. KEPT ** 512 is nothing.
            x[:, distance:] += KEPT**distance * x[:, :-distance]
        return x

    def queries(self, *shape: int) -> Tensor:
        return self.drifting(*shape).to(self.dtype)

    def indexer(self, heads: int, size: int) -> dict[str, Tensor]:
        return {
            "index_q": self.queries(heads, size),
            "index_k": self.keys(size),
            "index_weights": self.drifting(heads) * (heads * size) ** -0.5,
        }

    def qkv(self, H: int, G: int, D: int, Dv: int) -> dict[str, Tensor]:
        return {"q": self.queries(H, D), "k": self.keys(G, D), "v": self.keys(G, Dv)}

    def rotary(self, pairs: int) -> dict[str, Tensor]:
        steps = torch.arange(pairs, device=self.device) / pairs
        angles = torch.arange(self.N, device=self.device)[:, None] * 1e4**-steps
        return {"cos": angles.cos(), "sin": angles.sin()}


def index_scores(draw: Draw, Hi: int = 64, Di: int = 128, index_fp8: int = 0) -> Problem:
    return Problem("index_scores", draw.indexer(Hi, Di), {"index_fp8": index_fp8})


def top_k(draw: Draw, k: int = 2048) -> Problem:
    return Problem("top_k", {"scores": draw.table(draw.S, draw.N)}, {"k": k})


def top_p(draw: Draw, p: float = 0.9, k: int = 2048) -> Problem:
    return Problem("top_p", {"scores": 3 * draw.table(draw.S, draw.N)}, {"p": p, "k": k})


def deepseek_v32(
    draw: Draw, H: int = 128, D: int = 576, Hi: int = 64, Di: int = 128, **given: Any
) -> Problem:
    inputs = {"q": draw.queries(H, D), "kv": draw.keys(D)} | draw.indexer(Hi, Di)
    usual = {"budget": 2048, "value_dim": 512, "scale": 0.135234}
    return Problem("deepseek_v32", inputs, usual | given)


def glm5_next(
    draw: Draw, H: int = 64, D: int = 512, Hi: int = 32, Di: int = 128, **given: Any
) -> Problem:
    given = {"budget": 2048, "pool": 4, "scale": 1 / 16} | given
    inputs = {"q": draw.queries(H, D), "kv": draw.keys(D)} | draw.indexer(Hi, Di)
    inputs |= {"index_gate": draw.keys(Di), "index_bias": draw.table(given["pool"], Di)}
    return Problem("glm5_next", inputs, given)


def qwen4_exp(
    draw: Draw, H: int = 24, G: int = 2, D: int = 256, Hi: int = 4, Di: int = 128, **given: Any
) -> Problem:
    inputs = draw.qkv(H, G, D, D) | draw.rotary(Di // 4)
    inputs |= {"gate": draw.queries(H, D), "index_q": draw.queries(Hi, Di)}
    inputs |= {"index_k": draw.keys(Di), "index_norm": draw.table(Di) / 4}
    return Problem("qwen4_exp", inputs, {"budget": 2048, "pool": 4, "eps": 1e-6} | given)


def _compressor(draw: Draw, prefix: str, pool: int, size: int, runs: int) -> dict[str, Tensor]:
    return {
        "pool_kv" if prefix == "pool" else "index_k": draw.keys(runs * size),
        f"{prefix}_gate": draw.keys(runs * size),
        f"{prefix}_bias": draw.table(pool, runs * size),
        f"{prefix}_norm": 1 + draw.table(size) / 4,
    }


def _deepseek_v4(draw: Draw, H: int, D: int, pool: int, runs: int) -> dict[str, Tensor]:
    inputs = {"q": draw.queries(H, D), "kv": draw.keys(D), "sinks": 3 * draw.table(H)}
    return inputs | draw.rotary(D // 16) | _compressor(draw, "pool", pool, D, runs)


def deepseek_v4_csa(
    draw: Draw, H: int = 64, D: int = 512, Hi: int = 64, Di: int = 128, **given: Any
) -> Problem:
    given = {"budget": 512, "pool": 4, "window": 128, "eps": 1e-6} | given
    indexer = draw.indexer(Hi, Di) | _compressor(draw, "index", given["pool"], Di, 2)
    return Problem("deepseek_v4_csa", _deepseek_v4(draw, H, D, given["pool"], 2) | indexer, given)


def deepseek_v4_hca(draw: Draw, H: int = 64, D: int = 512, **given: Any) -> Problem:
    given = {"pool": 128, "window": 128, "eps": 1e-6} | given
    return Problem("deepseek_v4_hca", _deepseek_v4(draw, H, D, given["pool"], 1), given)


def minimax_m3(draw: Draw, H: int = 64, G: int = 4, D: int = 128, **given: Any) -> Problem:
    inputs = draw.qkv(H, G, D, D) | {"index_q": draw.queries(G, D), "index_k": draw.keys(D)}
    return Problem("minimax_m3", inputs, {"block": 128, "blocks": 16, "local_blocks": 1} | given)


def nsa(draw: Draw, H: int = 64, G: int = 4, D: int = 192, Dv: int = 128, **given: Any) -> Problem:
    gates = {f"{part}_gate": draw.queries(H) for part in ("pooled", "selected", "window")}
    usual = {"block": 64, "blocks": 16, "window": 512}
    return Problem("nsa", draw.qkv(H, G, D, Dv) | gates, usual | given)


def moba(draw: Draw, H: int = 32, G: int = 32, D: int = 128, **given: Any) -> Problem:
    return Problem("moba", draw.qkv(H, G, D, D), {"block": 512, "blocks": 3} | given)


def top_p_attention(
    draw: Draw, H: int = 32, G: int = 8, D: int = 128, Di: int = 32, **given: Any
) -> Problem:
    # Logits this sharp reach p within the budget in some rows, and not in others.
    estimates = {"index_q": 2 * draw.queries(G, Di), "index_k": draw.keys(G, Di)}
    usual = {"p": 0.95, "budget": 2048}
    return Problem("top_p_attention", draw.qkv(H, G, D, D) | estimates, usual | given)


Model = Callable[..., Problem]
#: Sizes for the interpreter and the simulator.
SMALL: dict[str, dict[str, int]] = {
    "glm5_next": {"H": 4, "D": 64, "Hi": 8, "Di": 32, "budget": 32},
    "deepseek_v32": {"H": 4, "D": 48, "Hi": 8, "Di": 32, "budget": 32, "value_dim": 32},
    "qwen4_exp": {"H": 6, "D": 32, "Di": 32, "budget": 32},
    "deepseek_v4_csa": {"H": 4, "D": 64, "Hi": 8, "Di": 32, "budget": 8, "window": 20},
    "deepseek_v4_hca": {"H": 4, "D": 64, "pool": 16, "window": 20},
    "minimax_m3": {"H": 8, "G": 2, "D": 32, "block": 8, "blocks": 4},
    "nsa": {"H": 8, "G": 2, "D": 48, "Dv": 32, "block": 8, "blocks": 6, "window": 20},
    "moba": {"H": 4, "G": 2, "D": 32, "block": 16},
    "top_p_attention": {"H": 4, "G": 2, "D": 32, "Di": 16, "budget": 32},
}
