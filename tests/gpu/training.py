"""Gradients by autograd through a program, and their comparison with the f64 reference."""

import contextlib

import torch

import problems
from benchmarks import gradients, models
from problems import TYPES, load


@contextlib.contextmanager
def poisoned():
    """PyTorch then fills new tensors with NaN, so that an element that is never written shows."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def layer(program, dtype, B, S, N):
    """At the model's own sizes, unless this is a rehearsal."""
    rehearsed = problems.DEVICE == "cpu"
    draw = models.Draw(B, *((37, 75) if rehearsed else (S, N)), problems.DEVICE, TYPES[dtype])
    return getattr(models, program)(draw, **models.SMALL[program] if rehearsed else {})


def upstream_of(problem, outputs=("out",)):
    q = problem.inputs["q"]
    whole = "v" not in problem.inputs and "value_dim" not in problem.parameters
    width = q.shape[-1] if whole else problem.values.shape[-1]
    shapes = {"out": ((*q.shape[:3], width), q.dtype), "lse": (q.shape[:3], torch.float32)}
    return {n: torch.randn(shapes[n][0], dtype=shapes[n][1], device=q.device) for n in outputs}


def train(problem, upstream, names=None, deterministic=False):
    """Returns the outputs, and the gradients of these inputs or of all that have one."""
    leaves = {
        name: problem.inputs[name].detach().requires_grad_()
        for name in names or gradients.trained(problem)
    }
    arguments = problem.inputs | leaves | problem.parameters
    with poisoned():
        outputs = load(problem.source)(**arguments, deterministic=deterministic)._asdict()
        found = gradients.by_autograd([outputs[n] for n in upstream], [*upstream.values()], leaves)
    return {name: output.detach() for name, output in outputs.items()}, found


def compare(problem, upstream, outputs, found):
    __tracebackhide__ = True
    for name, wanted in gradients.expected(problem, outputs, upstream, found).items():
        given = problem.inputs[name]
        assert (found[name].shape, found[name].dtype) == (given.shape, given.dtype)
        gradients.compare(name, found[name], wanted, gradients.tolerance(problem))


def check(problem, upstream=None, **options):
    __tracebackhide__ = True
    upstream = upstream or upstream_of(problem)
    outputs, found = train(problem, upstream, **options)
    compare(problem, upstream, outputs, found)
    return found
