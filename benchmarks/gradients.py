"""Gradients by PyTorch's autograd on the f64 references, and checks against them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from benchmarks import checks, layers, reference
from benchmarks.checks import Outputs
from benchmarks.reference import Problem
from benchmarks.selection import WrongResult, require

#: The inputs that have a gradient and a row for each query.
QUERY_SIDE = frozenset({"q", "gate", "pooled_gate", "selected_gate", "window_gate"})

Gradients = Mapping[str, Tensor]


def trained(problem: Problem) -> list[str]:
    """The inputs that a gradient of the attention reaches: none does through a selection."""
    return [
        name
        for name, x in problem.inputs.items()
        if x.is_floating_point() and not name.startswith("index_") and name not in ("cos", "sin")
    ]


def tolerance(problem: Problem) -> float:
    return 2 * reference.TOLERANCE[problem.inputs["q"].dtype]


def by_autograd(
    outputs: Sequence[Tensor],
    upstream: Sequence[Tensor | None],
    leaves: Gradients,
    again: bool = False,
) -> dict[str, Tensor]:
    found = torch.autograd.grad(
        outputs, list(leaves.values()), upstream, retain_graph=again, materialize_grads=True
    )
    return dict(zip(leaves, found, strict=True))


@dataclass
class _Chunk(Problem):
    """Holds leaves for the rows of a few queries, since those of all would fill the memory."""

    leaves: dict[str, Tensor] = field(default_factory=dict)

    def of_queries(self, name: str, rows: Tensor) -> Tensor:
        return self.leaves[name] if name in self.leaves else super().of_queries(name, rows)


def expected(
    problem: Problem,
    outputs: Outputs,
    upstream: Gradients,
    names: Collection[str],
    rows: Tensor | None = None,
) -> dict[str, Tensor]:
    """The gradients that these queries give, or all, on the lists among `outputs`.

    `upstream` has the gradient of `out`, of `lse`, or both. The results for the inputs of
    QUERY_SIDE have only these queries' rows.
    """
    inputs = {name: x.detach() for name, x in problem.inputs.items()}
    shared = {n: inputs[n].double().requires_grad_() for n in names if n not in QUERY_SIDE}
    sums = {name: torch.zeros_like(leaf) for name, leaf in shared.items()}
    parts: dict[str, list[Tensor]] = {name: [] for name in names if name in QUERY_SIDE}
    for chunk in reference.chunks(problem, rows):
        own = {name: inputs[name][:, chunk].double().requires_grad_() for name in parts}
        watched = _Chunk(problem.program, inputs | shared, problem.parameters, leaves=own)
        with torch.enable_grad():
            if problem.program in layers.LAYERS:
                layer = layers.layer(watched, chunk)
                out, lse = layer.attend(checks.keys_of(layer, outputs, chunk))
            else:
                out, lse = reference.attention(watched, chunk)
            results = {"out": out, "lse": lse.nan_to_num(neginf=0)}
            loss = sum((results[name] * d[:, chunk]).sum() for name, d in upstream.items())
        for name, found in by_autograd([loss], [None], shared | own).items():
            if name in parts:
                parts[name].append(found)
            else:
                sums[name] += found
    return sums | {name: torch.cat(found, 1) for name, found in parts.items()}


def compare(name: str, actual: Tensor, wanted: Tensor, limit: float) -> float:
    """Returns the relative L2 error, or raises WrongResult."""
    error = reference.relative_error(actual, wanted)
    if wanted.dim() > 2:
        # The norm of a whole tensor can hide one wrong row. Terms cancel, so a row may be small.
        norms = wanted.norm(dim=-1)
        usual = float(norms.square().sum() / norms.count_nonzero().clamp(min=1)) ** 0.5 or 1
        near = (actual - wanted).norm(dim=-1) <= 10 * limit * norms.clamp(min=usual)
        require(near, f"d_{name} is wrong (the error is {error:.1e})")
    if not error <= limit:
        raise WrongResult(f"the error of d_{name} is {error:.1e}, above {limit:.0e}")
    return error


def check_balance(problem: Problem, out: Tensor, d_out: Tensor, found: Gradients) -> None:
    """A check of every row that needs no reference, for programs with no norm or rotation.

    Scaling a channel of the keys does what scaling it in the queries does, and scaling a channel
    of the values scales it in the output. So `x * d_x` has the same sum on both sides.
    """
    groups, inputs = problem.keys.shape[2], problem.inputs

    def sums(x: Tensor, gradient: Tensor) -> Tensor:
        pieces = zip(x.detach().split(1024, 1), gradient.split(1024, 1), strict=True)
        total = sum((a.double() * b).sum(1) for a, b in pieces)
        return torch.as_tensor(total).reshape(len(x), groups, -1, x.shape[-1]).sum(2)

    of_keys, of_values = sums(inputs["q"], found["q"]), sums(out, d_out)
    sides = {"k": of_keys, "v": of_values}
    if "kv" in inputs:
        missing = of_keys.shape[-1] - of_values.shape[-1]
        sides = {"kv": of_keys + torch.nn.functional.pad(of_values, (0, missing))}
    for name, wanted in sides.items():
        error = reference.relative_error(sums(inputs[name], found[name]), wanted)
        # Both sides are rounded.
        if not error <= 2 * tolerance(problem):
            raise WrongResult(f"d_{name} does not balance the other gradients, by {error:.1e}")
