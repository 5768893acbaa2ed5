"""Runs sparse attention on the queries, keys and values of a real language model.

Each result is compared with the same pattern computed by PyTorch in f64 ("error"), and with dense
causal attention ("change", which is what the pattern itself costs the model).

    python examples/real_activations.py --text book.txt

Needs torch, transformers and safetensors. For a GPU machine that cannot download a model, capture
elsewhere with --save FILE and run there with --load FILE.
"""

import argparse
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch

TOLERANCE = {"bfloat16": 5e-3, "float16": 1e-3, "float32": 1e-5}
Tensors = dict[str, torch.Tensor]


def capture(model_name: str, text: str, tokens: int) -> Tensors:
    """Returns "LAYER.q", ".k" and ".v" of three layers, after rotary, as [B, S, H, D]."""
    from transformers import AttentionInterface, AutoModel, AutoTokenizer
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    layers = []

    def record(module: Any, *args: Any, **kwargs: Any) -> Any:
        layers.append([x.transpose(1, 2).bfloat16().contiguous() for x in args[:3]])
        return sdpa_attention_forward(module, *args, **kwargs)

    AttentionInterface.register("record", record)
    model = AutoModel.from_pretrained(model_name, attn_implementation="record", dtype=torch.float32)
    limit = min(tokens, model.config.max_position_embeddings)
    tokenizer = AutoTokenizer.from_pretrained(model_name)
    with torch.no_grad():
        model(tokenizer(text, return_tensors="pt", truncation=True, max_length=limit).input_ids)
    return {
        f"{layer}.{name}": tensor
        for layer in (0, len(layers) // 2, len(layers) - 1)
        for name, tensor in zip("qkv", layers[layer], strict=True)
    }


def patterns(scores: torch.Tensor) -> Iterator[tuple[str, dict[str, Any], torch.Tensor]]:
    """Yields a program, its further arguments, and the same pattern as a dense mask."""
    heads, length, _ = scores.shape
    position = torch.arange(length, device=scores.device)
    distance = position[:, None] - position
    past = distance >= 0
    yield "causal", {}, past

    yield "sliding_window", {"window": 256}, past & (distance < 256)

    ids = (position // 401).int()
    yield "documents", {"document_ids": ids[None]}, past & (ids[:, None] == ids)

    # The 128 keys that get most of each query's attention, summed over the heads.
    mass = scores.masked_fill(~past, -math.inf).softmax(-1).sum(0).masked_fill(~past, -1)
    best = mass.topk(min(128, length))
    lists = best.indices.masked_fill(best.values < 0, -1).int()
    chosen = torch.zeros_like(past).scatter(1, best.indices, True) & past
    yield "sparse_gqa", {"indices": lists[None]}, chosen

    # For each head and block of 64 queries, the 4 earlier blocks of keys with the highest score.
    # The program has no causal mask, so the first block of queries is left with no key.
    block = position // 64
    earlier = scores.masked_fill(block[:, None] <= block, -math.inf)
    peak = torch.nn.functional.max_pool2d(earlier, 64, ceil_mode=True)
    blocks = (peak >= peak.topk(min(4, peak.shape[-1])).values[..., -1:]) & peak.isfinite()
    arguments = {"blocks": blocks.view(1, heads, *peak.shape[1:]), "block_q": 64, "block_k": 64}
    yield "block_sparse", arguments, blocks[:, block][:, :, block]


def attend(scores: torch.Tensor, mask: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    weights = scores.masked_fill(~mask, -math.inf).softmax(-1).nan_to_num()
    return torch.einsum("hsn,nhd->shd", weights, values)


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    return float((actual - expected).norm() / (expected.norm() or 1))


def compare(tensors: Tensors, device: str, dtype: str) -> bool:
    import sparse_attn

    programs = {name: sparse_attn.load(name) for name in sparse_attn.programs()}
    passed = True
    print(f"{'layer':<7}{'program':<16}{'pairs kept':>10}{'change':>9}{'error':>10}")
    for layer in sorted({int(key.split(".")[0]) for key in tensors}):
        q, k, v = (tensors[f"{layer}.{name}"].to(device, getattr(torch, dtype)) for name in "qkv")
        keys, values = (
            x[0].double().repeat_interleave(q.shape[2] // k.shape[2], 1) for x in (k, v)
        )
        scores = torch.einsum("shd,nhd->hsn", q[0].double(), keys) / math.sqrt(q.shape[3])
        past = torch.ones_like(scores, dtype=torch.bool).tril()
        dense = attend(scores, past, values)
        for name, arguments, mask in patterns(scores):
            out = programs[name](q=q, k=k, v=v, **arguments).out[0].double()
            error = relative_error(out, attend(scores, mask, values))
            kept, change = mask.double().mean() / past.double().mean(), relative_error(out, dense)
            right = error <= TOLERANCE[dtype]
            passed &= right
            verdict = "" if right else "  WRONG"
            print(f"{layer:<7}{name:<16}{kept:>10.0%}{change:>9.3f}{error:>10.1e}{verdict}")
    print(f"{'All' if passed else 'NOT all'} within {TOLERANCE[dtype]:.0e} ({dtype} on {device}).")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M", help="a hub name or a folder")
    add("--text", type=Path, help="a UTF-8 file (default: part of Python's language reference)")
    add("--tokens", type=int, default=1500, help="how much of the text to use (default: 1500)")
    add("--save", type=Path, metavar="FILE", help="write the captured tensors, and stop")
    add("--load", type=Path, metavar="FILE", help="read captured tensors instead of a model")
    add("--dtype", choices=TOLERANCE, default="bfloat16")
    add("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()

    from safetensors import SafetensorError, safe_open
    from safetensors.torch import save_file

    try:
        if arguments.load:
            with safe_open(arguments.load, "pt") as file:
                if (file.metadata() or {}).get("activations_version") != "1":
                    parser.error(f"{arguments.load} was not written by --save")
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        else:
            text = arguments.text.read_text("utf-8") if arguments.text else topics["execmodel"]
            if not text or arguments.tokens < 1:
                parser.error("there is no text to read: --text is empty, or --tokens is below 1")
            tensors = capture(arguments.model, text, arguments.tokens)
        if arguments.save:
            save_file(tensors, arguments.save, {"activations_version": "1"})
            return 0
    except (OSError, UnicodeDecodeError, SafetensorError) as error:
        sys.exit(f"error: {error}")
    _, tokens, heads, size = tensors["0.q"].shape
    print(f"{tokens} tokens, {heads} / {tensors['0.k'].shape[2]} heads of {size}")
    return 0 if compare(tensors, arguments.device, arguments.dtype) else 1


if __name__ == "__main__":
    sys.exit(main())
