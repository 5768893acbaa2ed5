"""Turns a contender's forward function into a timed training step, and checks its gradients."""

import torch
from torch import Tensor

from benchmarks import gradients
from benchmarks.contenders import Contender, named
from benchmarks.reference import Problem


class Step:
    """The backward pass by autograd, after the forward pass or with one that ran beforehand."""

    def __init__(self, contender: Contender, problem: Problem, with_forward: bool) -> None:
        self.problem, self.with_forward = problem, with_forward
        self.leaves = {n: problem.inputs[n].requires_grad_() for n in gradients.trained(problem)}
        self.forward = contender.prepare(problem)
        self.outputs = named(self.forward())
        # In the layout that the contender gives its output.
        self.upstream = torch.randn_like(self.outputs["out"])

    def __call__(self) -> dict[str, Tensor]:
        if self.with_forward:
            self.outputs = named(self.forward())
        self.found = gradients.by_autograd(
            [self.outputs["out"]], [self.upstream], self.leaves, again=not self.with_forward
        )
        return {name: output.detach() for name, output in self.outputs.items()}

    def check(self, rows: Tensor) -> float:
        """Returns the greatest error of a gradient, or raises WrongResult.

        A key's gradient needs every query, which is too much for the reference. So the last step
        is checked on the queries `rows` and by its balance, and one more step, to which only
        those queries contribute, is checked whole.
        """
        problem, rows, timed = self.problem, rows.unique(), self.found
        gradients.check_balance(problem, self.outputs["out"].detach(), self.upstream, timed)
        wanted = gradients.expected(problem, self.outputs, {"out": self.upstream}, timed, rows)

        whole, self.upstream = self.upstream, torch.zeros_like(self.upstream)
        self.upstream[:, rows] = whole[:, rows]
        self()
        self.upstream = whole
        actual = {
            n: timed[n][:, rows] if n in gradients.QUERY_SIDE else self.found[n] for n in timed
        }
        limit = gradients.tolerance(problem)
        return max(gradients.compare(name, actual[name], wanted[name], limit) for name in wanted)
