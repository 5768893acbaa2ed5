"""Plots a language model's perplexity against the share of keys that its attention reads.

Each head keeps its k highest logits (top-k), or the fewest that hold the share p of its softmax
(top-p). Ranking by the true logits saves no work: it shows what a perfect indexer could reach.

    python examples/perplexity.py --text book.txt

Needs torch, transformers and matplotlib.
"""

import argparse
import math
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from transformers import AutoModelForCausalLM, AutoTokenizer

from sparse_attn.patterns import Pattern, indices, select, top_k, top_p
from sparse_attn.transformers import register

SHARES = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


class Point(NamedTuple):
    share: float  # Of the keys that causal attention reads.
    perplexity: float


def perplexity(model: Any, windows: torch.Tensor) -> float:
    with torch.no_grad():
        losses = [model(ids, labels=ids, use_cache=False).loss for ids in windows.split(1)]
    return math.exp(torch.stack(losses).mean())


def measure(model: Any, windows: torch.Tensor, pattern: Pattern) -> Point:
    means = []

    def choose(module: Any, q: torch.Tensor, k: torch.Tensor) -> Pattern:
        keys, counts = select(q, k, pattern, scale=getattr(module, "scaling", None))
        means.append(counts.double().mean())
        return indices(keys, counts)

    model.set_attn_implementation(register("counted", choose))
    value = perplexity(model, windows)
    return Point(float(torch.stack(means).mean()) / ((windows.shape[1] + 1) / 2), value)


def plot(curves: dict[str, dict[str, Point]], dense: float, title: str, path: Path) -> None:
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for place, (name, points) in enumerate(curves.items()):
        axes.plot(*zip(*points.values(), strict=True), f"C{place}o-", label=name)
        style = {
            "color": f"C{place}",
            "xytext": (0, 16 * place - 12),
            "ha": "left" if place else "right",
        }
        for label, point in points.items():
            axes.annotate(label, point, textcoords="offset points", fontsize=8, **style)
    axes.axhline(dense, color="grey", linestyle="--", label="dense")
    axes.set(xscale="log", yscale="log", xlabel="Share of keys read", ylabel="Perplexity")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(lambda x, _: f"{100 * x:g}%")
    axes.xaxis.set_minor_formatter("")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("{x:g}")
    axes.set_title(title, parse_math=False)
    axes.legend()
    figure.savefig(path, dpi=150)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    gpu = torch.cuda.is_available()
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M", help="a hub name or a folder")
    add("--text", type=Path, help="a UTF-8 file (default: part of Python's language reference)")
    add("--tokens", type=int, default=2048 if gpu else 256, help="in a window (%(default)s)")
    add("--windows", type=int, default=8 if gpu else 1, help="at most so many (%(default)s)")
    add("--output", type=Path, default=Path("perplexity.png"), help="the plot (%(default)s)")
    add("--device", default="cuda" if gpu else "cpu")
    arguments = parser.parse_args()
    if arguments.tokens < 8 or arguments.windows < 1:
        parser.error("--tokens must be at least 8, and --windows at least 1")
    if not arguments.output.parent.is_dir():
        parser.error(f"--output: there is no folder {arguments.output.parent}")

    try:
        text = arguments.text.read_text("utf-8") if arguments.text else topics["specialnames"]
        ids = AutoTokenizer.from_pretrained(arguments.model)(text, verbose=False).input_ids
        model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    length = min(arguments.tokens, len(ids), model.config.max_position_embeddings)
    if length < 8:
        parser.error("--text must hold at least 8 tokens")
    windows = torch.tensor(ids, device=arguments.device).unfold(0, length, length)
    model, windows = model.to(arguments.device), windows[: arguments.windows]

    title = f"{arguments.model}, {len(windows)} x {length} tokens"
    dense = perplexity(model, windows)
    print(f"{title}\n{'':<14}{'keys read':>10}{'perplexity':>12}")
    print(f"{'dense':<14}{1:>10.1%}{dense:>12.2f}")
    budgets = sorted({max(length >> shift, 1) for shift in range(2, 8)})
    patterns = {
        "top-k": {str(k): top_k(k) for k in budgets},
        "top-p": {str(p): top_p(p, length) for p in SHARES},
    }
    curves: dict[str, dict[str, Point]] = {name: {} for name in patterns}
    for name, settings in patterns.items():
        for label, pattern in settings.items():
            point = curves[name][label] = measure(model, windows, pattern)
            print(f"{name} {label:<8}{point.share:>10.1%}{point.perplexity:>12.2f}", flush=True)
    try:
        plot(curves, dense, title, arguments.output)
    except (OSError, ValueError) as error:
        sys.exit(f"error: --output: {error}")
    print(f"Wrote {arguments.output}")


if __name__ == "__main__":
    main()
