"""Every program as dense PyTorch in f64. It shares nothing with the compiler or its interpreter.

Masks and score modifiers have FlexAttention's form, so they also serve that peer. Their arguments
broadcast: batch `b`, head `h`, query index `i` and key position `s`.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

#: The greatest relative L2 error of an output against f64.
TOLERANCE = {torch.bfloat16: 5e-3, torch.float16: 1e-3, torch.float32: 1e-5}
SCORES_AT_ONCE = 1 << 25
EXAMPLES = Path(__file__).resolve().parents[1] / "examples"

Mask = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
Modifier = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]


@dataclass
class Problem:
    """A call. Every parameter but `scale` is spelled out."""

    program: str
    inputs: dict[str, Tensor]
    parameters: dict[str, Any] = field(default_factory=dict)
    #: How the inputs are stored, if not densely; and then a dense problem with the same results.
    views: str = ""
    dense: "Problem | None" = None

    @property
    def source(self) -> str | Path:
        example = EXAMPLES / f"{self.program}.mlir"
        return example if example.exists() else self.program

    @property
    def keys(self) -> Tensor:
        """A view, [B,N,G,D]."""
        return self.inputs["kv"][:, :, None] if "kv" in self.inputs else self.inputs["k"]

    @property
    def values(self) -> Tensor:
        """A view, [B,N,G,Dv]."""
        if "kv" in self.inputs:
            return self.keys[..., : self.parameters["value_dim"]]
        return self.inputs["v"]

    @property
    def first_position(self) -> int:
        return int(self.keys.shape[1] - self.inputs["q"].shape[1])

    def of_queries(self, name: str, rows: Tensor) -> Tensor:
        return self.inputs[name][:, rows]

    def with_inputs(self, change: Callable[[Tensor], Tensor]) -> "Problem":
        return replace(self, inputs={name: change(x) for name, x in self.inputs.items()})


def mask(problem: Problem) -> Mask:
    """Whether a query reads a key, for programs without lists."""
    first, given = problem.first_position, problem.parameters
    match problem.program:
        case "causal" | "alibi" | "softcap":
            return lambda b, h, i, s: s <= i + first
        case "sliding_window" | "attention_sinks":
            window = given["window"]
            return lambda b, h, i, s: (s <= i + first) & (i + first - s < window)
        case "prefix_lm":
            prefix = given["prefix"]
            return lambda b, h, i, s: (s <= i + first) | (s < prefix)
        case "documents":
            ids = problem.inputs["document_ids"]
            own = torch.nn.functional.pad(ids, (-first, 0))  # The queries' ids.
            return lambda b, h, i, s: (s <= i + first) & (own[b, i] == ids[b, s])
        case "block_sparse":
            blocks, rows, columns = problem.inputs["blocks"], given["block_q"], given["block_k"]
            return lambda b, h, i, s: blocks[b, h, i // rows, s // columns]
        case "neighborhood_2d":
            return _neighborhood(first, problem.keys.shape[1], **_without_scale(given))
        case "dilated_global_bias":
            return _dilated_global(first, **_without_scale(given))
    raise ValueError(f"there is no reference for {problem.program}")


def _without_scale(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if name != "scale"}


def _neighborhood(first: int, tokens: int, width: int, kernel: int) -> Mask:
    def near(query: Tensor, key: Tensor, extent: int) -> Tensor:
        start = (query - kernel // 2).clamp(0, max(extent - kernel, 0))
        return (start <= key) & (key < start + kernel)

    def keep(b: Tensor, h: Tensor, i: Tensor, s: Tensor) -> Tensor:
        t = (i + first).clamp(min=0)  # A query before the image reads what its first pixel does.
        rows = near(t // width, s // width, math.ceil(tokens / width))
        return rows & near(t % width, s % width, width)

    return keep


def _dilated_global(first: int, window: int, dilation: int, global_tokens: int) -> Mask:
    def keep(b: Tensor, h: Tensor, i: Tensor, s: Tensor) -> Tensor:
        distance = i + first - s
        dilated = (distance < window * dilation) & (distance % dilation == 0)
        return (distance >= 0) & ((distance < window) | dilated | (s < global_tokens))

    return keep


def _alibi_slopes(heads: int) -> list[float]:
    def geometric(count: int) -> list[float]:
        return [2 ** (-8 * (head + 1) / count) for head in range(count)]

    whole = 1 << (heads.bit_length() - 1)
    return (geometric(whole) + geometric(2 * whole)[::2])[:heads]


def score_modifier(problem: Problem) -> Modifier | None:
    first, q = problem.first_position, problem.inputs["q"]
    match problem.program:
        case "softcap":
            cap = problem.parameters["cap"]
            return lambda x, b, h, i, s: cap * torch.tanh(x / cap)
        case "alibi":
            slopes = q.new_tensor(_alibi_slopes(q.shape[2]), dtype=torch.float64)
            return lambda x, b, h, i, s: x - slopes[h] * (i + first - s)
        case "dilated_global_bias":
            bias, last = problem.inputs["bias"], problem.inputs["bias"].shape[1] - 1
            return lambda x, b, h, i, s: x + bias[h, (i + first - s).clamp(0, last)]
    return None


def _grid(problem: Problem, rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """b, h, i and s, which broadcast to [B, rows, H, N]."""
    batch, _, heads, _ = problem.inputs["q"].shape
    b, h, s = (torch.arange(n, device=rows.device) for n in (batch, heads, problem.keys.shape[1]))
    return b[:, None, None, None], h[:, None], rows[:, None, None], s


def _counts(problem: Problem, rows: Tensor) -> Tensor:
    """How often each of these queries reads each key; broadcasts to [B, rows, H, N]."""
    if "indices" not in problem.inputs:
        return mask(problem)(*_grid(problem, rows))
    keys, lists = problem.keys.shape[1], problem.inputs["indices"][:, rows].long()
    slots = torch.where((lists >= 0) & (lists < keys), lists, keys)
    counts = lists.new_zeros(*lists.shape[:2], keys + 1)
    return counts.scatter_add(2, slots, torch.ones_like(slots))[:, :, None, :keys]


def chunks(problem: Problem, rows: Tensor | None) -> Iterator[Tensor]:
    q = problem.inputs["q"]
    if rows is None:
        rows = torch.arange(q.shape[1], device=q.device)
    scores_per_row = max(1, q.shape[0] * q.shape[2] * problem.keys.shape[1])
    yield from rows.split(max(1, SCORES_AT_ONCE // scores_per_row))


def softmax(x: Tensor, sinks: Tensor | None) -> tuple[Tensor, Tensor]:
    """The weights and the log-sum-exp of [..., H, N]. An empty row's gradients are 0."""
    empty = (x == -math.inf).all(-1)
    lse = x.masked_fill(empty[..., None], 0).logsumexp(-1).masked_fill(empty, -math.inf)
    if sinks is not None:
        lse = torch.logaddexp(lse, sinks.double())
    return (x - lse.nan_to_num(neginf=0)[..., None]).exp(), lse


def attention(problem: Problem, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """`out` and `lse` of the given queries, or of all."""
    keys, values = problem.keys.double(), problem.values.double()
    scale = problem.parameters.get("scale", keys.shape[3] ** -0.5)
    groups, modifier = (keys.shape[2], -1), score_modifier(problem)
    outs, lses = [], []
    for chunk in chunks(problem, rows):
        q = problem.of_queries("q", chunk).double().unflatten(2, groups)
        x = torch.einsum("bigjd,bngd->bigjn", q, keys).flatten(2, 3) * scale
        if modifier:
            x = modifier(x, *_grid(problem, chunk))
        x = x + _counts(problem, chunk).double().log()
        weights, lse = softmax(x, problem.inputs.get("sinks"))
        weights = weights.unflatten(2, groups)
        outs.append(torch.einsum("bigjn,bngd->bigjd", weights, values).flatten(2, 3))
        lses.append(lse)
    return torch.cat(outs, 1), torch.cat(lses, 1)


def flops(problem: Problem, backward: bool = False) -> int:
    """Of the pairs that the pattern keeps."""
    batch, _, heads, size = problem.inputs["q"].shape
    pairs = 0
    for chunk in chunks(problem, None):
        pairs += _counts(problem, chunk).sum(-1).expand(batch, len(chunk), heads).sum()
    width = problem.values.shape[3]
    return int(2 * int(pairs) * (3 * size + 2 * width if backward else size + width))


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """Relative L2, or absolute where the expected tensor is 0."""
    return float((actual.double() - expected).norm() / (expected.norm() or 1))
