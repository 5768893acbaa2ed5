"""The training step of one GLM5-next attention layer of transformers, stock and switched.

    python -m benchmarks.glm5_layer

A step is forward and backward in bf16, projections and indexer included. The stock layer uses SDPA.
Memory is the peak that PyTorch allocated, with weights and gradients. It needs a GPU to itself.
"""

import argparse
import contextlib
import math
import statistics
import sys
import time
from collections.abc import Sequence
from typing import Any

import torch
from transformers.models.glm5_next import modeling_glm5_next as source

from sparse_attn.transformers import disable, enable

SMALL = {
    "hidden_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "q_lora_rank": 32,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 16,
    "v_head_dim": 16,
    "index_head_dim": 16,
    "index_topk": 32,
}
#: The two sides round differently, and so choose a few different pools.
AGREEMENT = 0.1


def step(layer: Any, hidden: torch.Tensor, upstream: torch.Tensor) -> list[torch.Tensor]:
    """Gives the output and the gradient of the input."""
    layer.zero_grad()
    hidden = hidden.detach().requires_grad_()
    out = layer(hidden, hidden.new_ones(hidden.shape[:2], dtype=torch.bool))[0]
    out.backward(upstream)
    return [out.detach(), hidden.grad]


def inputs(layer: Any, tokens: int) -> torch.Tensor:
    torch.manual_seed(tokens)
    return layer.o_proj.weight.new_empty(2, 1, tokens, layer.hidden_size).normal_()


def measure(name: str, layer: Any, tokens: int, steps: int) -> list[torch.Tensor]:
    torch.cuda.empty_cache()
    given, seconds = inputs(layer, tokens), []
    results = [x.cpu() for x in step(layer, *given)]
    if given.is_cuda:
        torch.cuda.reset_peak_memory_stats()
    for _ in range(steps):
        began = time.perf_counter()
        step(layer, *given)
        if given.is_cuda:
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - began)
    peak = f"{torch.cuda.max_memory_allocated() / 2**30:.1f}" if given.is_cuda else "-"
    print(f"| {name} | {tokens} | {statistics.median(seconds) * 1e3:.1f} | {peak} |", flush=True)
    return results


def measure_longest(layer: Any, most: int, steps: int) -> tuple[int, list[torch.Tensor]]:
    """Tries lengths downwards, from where two of its indexer's f32 score tensors fill the card."""
    pair_bytes = 2 * 4 * layer.config.index_n_heads // layer.config.index_kpool
    most = min(most, math.isqrt(torch.cuda.mem_get_info()[1] // pair_bytes))
    for tokens in range(most - most % 1024, 0, -1024):
        with contextlib.suppress(torch.OutOfMemoryError):
            return tokens, measure("stock", layer, tokens, steps)
    sys.exit("error: the stock layer fits no multiple of 1024 tokens up to --tokens")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--tokens", type=int, help="for ours (default: 131072)")
    add("--stock-tokens", type=int, help="for both (default: the most that fit, in steps of 1024)")
    add(
        "--pool",
        type=int,
        choices=(4, 16),
        default=4,
        help="tokens in a pool of the indexer (default: 4)",
    )
    add("--steps", type=int, default=3, help="to take the median of (default: 3)")
    add("--small", action="store_true", help="a tiny layer, to try the command")
    add("--device", choices=("cuda", "cpu"), default="cuda")
    arguments = parser.parse_args(argv)
    if arguments.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU; try --device cpu --small")
    longest = arguments.tokens or (128 if arguments.small else 131072)
    shared = arguments.stock_tokens or (96 if arguments.small else None)
    if min(longest, shared or 1, arguments.steps) < 1:
        parser.error("--tokens, --stock-tokens and --steps must be positive")
    if arguments.device == "cpu" and shared is None:
        parser.error("--device cpu needs --small or --stock-tokens")

    settings = (SMALL if arguments.small else {}) | {"index_kpool": arguments.pool}
    config = source.Glm5NextTextConfig(attn_implementation="sdpa", **settings)
    torch.manual_seed(0)
    with torch.device(arguments.device):
        layer = source.Glm5NextTextAttention(config, 0).bfloat16()

    print(torch.cuda.get_device_name() if arguments.device == "cuda" else "cpu")
    print("| Layer | Tokens | Step, ms | Peak, GiB |\n|---|---|---|---|")
    measure("sparse-attn", enable(layer), longest, arguments.steps)
    disable(layer)
    if shared is None:
        shared, expected = measure_longest(layer, longest, arguments.steps)
    else:
        expected = measure("stock", layer, shared, arguments.steps)
    actual = measure("sparse-attn", enable(layer), shared, arguments.steps)
    errors = [
        float((a.float() - b.float()).norm() / b.float().norm())
        for a, b in zip(actual, expected, strict=True)
    ]
    print("Relative difference: output {:.1e}, input gradient {:.1e}".format(*errors))
    return 0 if all(error < AGREEMENT for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
