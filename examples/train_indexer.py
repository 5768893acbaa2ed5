"""Teaches a small indexer which keys a frozen attention layer prefers.

It first learns from dense attention, and then from the keys that it chooses itself. The recall is
the share of dense attention's probability that falls on the chosen keys, on tokens never seen in
training.

    python examples/train_indexer.py glm5_next --device cpu
"""

import argparse
from typing import Any

import torch
from torch import Tensor

import sparse_attn

TOKENS, WIDTH, BUDGET = 96, 8, 16
HEADS, HEAD_SIZE, INDEX_HEADS, INDEX_SIZE = 2, 16, 4, 16
POOLS = {"deepseek_v32": 1, "glm5_next": 4}
SCALE = 0.5

Tensors = dict[str, Tensor]


def projection(*shape: int) -> Tensor:
    return torch.randn(WIDTH, *shape) * WIDTH**-0.5


def make_weights(pool: int) -> Tensors:
    """Those whose names start with `index_` are trained."""
    weights = {
        "q": projection(HEADS, HEAD_SIZE),
        "kv": projection(HEAD_SIZE),
        "index_q": projection(INDEX_HEADS, INDEX_SIZE) / 2,
        "index_k": projection(INDEX_SIZE) / 2,
        "index_weights": torch.full((INDEX_HEADS,), 0.5),
    }
    if pool > 1:
        weights["index_gate"] = projection(INDEX_SIZE)
        weights["index_bias"] = torch.zeros(pool, INDEX_SIZE)
    return {name: x.requires_grad_(name.startswith("index_")) for name, x in weights.items()}


def draw_inputs(weights: Tensors, batch: int) -> Tensors:
    """As in text, neighbouring tokens are alike."""
    x = torch.randn(batch, WIDTH, TOKENS + 3)
    x = 2 * torch.nn.functional.avg_pool1d(x, 4, stride=1).transpose(1, 2)
    inputs = weights | {"index_weights": weights["index_weights"].expand(batch, TOKENS, -1)}
    projected = weights.keys() - {"index_weights", "index_bias"}
    return inputs | {name: torch.tensordot(x, weights[name], 1) for name in projected}


def recall(inputs: Tensors, indices: Tensor) -> float:
    """Of the later queries, which have to choose."""
    logits = torch.einsum("bshd,bnd->bhsn", inputs["q"], inputs["kv"]) * SCALE
    future = torch.ones(TOKENS, TOKENS, dtype=torch.bool).triu(1)
    shares = logits.masked_fill(future, -torch.inf).softmax(-1).mean(1)
    found = shares.gather(2, indices.clamp(min=0).long()) * (indices >= 0)
    return float(found[:, TOKENS // 2 :].sum(2).mean())


def train(model: str, device: str, stages: dict[str, int]) -> list[float]:
    """Takes so many steps of `warmup` or `loss`. Gives the recall at first and after each stage."""
    torch.manual_seed(0)
    parameters: dict[str, Any] = {"scale": SCALE}
    if POOLS[model] > 1:
        parameters["pool"] = POOLS[model]
    attend = sparse_attn.load(model)

    def choose(inputs: Tensors) -> Tensors:
        with torch.no_grad():
            outputs = attend(**inputs, **parameters, budget=BUDGET)
        return {"lse": outputs.lse, "indices": outputs.indices}

    def measure() -> float:
        with torch.random.fork_rng():
            torch.manual_seed(1)
            inputs = draw_inputs(weights, batch=8)
        return recall(inputs, choose(inputs)["indices"])

    with torch.device(device):
        weights = make_weights(POOLS[model])
        optimiser = torch.optim.Adam([x for x in weights.values() if x.requires_grad], lr=0.02)
        recalls = [measure()]
        for stage, steps in stages.items():
            objective = sparse_attn.load(f"{model}_indexer_{stage}")
            for _ in range(steps):
                inputs = draw_inputs(weights, batch=1)
                chosen = choose(inputs) if stage == "loss" else {}
                optimiser.zero_grad()
                objective(**inputs, **chosen, **parameters).loss.mean().backward()
                optimiser.step()
            recalls.append(measure())
    return recalls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", choices=POOLS, default="deepseek_v32")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    arguments = parser.parse_args()
    recalls = train(arguments.model, arguments.device, {"warmup": 10, "loss": 70})
    for when, share in zip(("untrained", "after warm-up", "trained"), recalls, strict=True):
        print(f"recall {when}: {share:.2f}")


if __name__ == "__main__":
    main()
