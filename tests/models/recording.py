"""Runs a `transformers` module with random weights, and records what happens inside it."""

from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import torch

HIDDEN = 256


def randomise(module):
    """Unit variance throughout, and no weight at a neutral 0 or 1 that would hide its misuse."""
    for name, parameter in module.named_parameters():
        if name.endswith(("ape", "position_bias", "sinks")):
            parameter.normal_()
        elif parameter.dim() == 1:
            parameter.uniform_(0.3, 0.9)
        else:
            parameter.normal_(std=parameter.shape[-1] ** -0.5)


def additive(keep):
    return torch.where(keep, 0.0, torch.finfo(torch.float32).min)


class Recording:
    """`inputs` and `outputs` of each submodule by name, the `rotations` that the module made, in
    order, and the arguments of its `attention`, with tokens before heads."""

    def __init__(self, source, module, *arguments, **keywords):
        self.inputs, self.outputs = {}, {}
        self.rotations = []
        self._eager = source.eager_attention_forward
        randomise(module.eval())
        with ExitStack() as stack:
            for name, part in module.named_modules():
                stack.enter_context(part.register_forward_hook(self._hook(name)))
            stack.enter_context(mock.patch.object(source, "eager_attention_forward", self._attend))
            for name in "apply_rotary_pos_emb", "apply_rotary_pos_emb_interleave":
                if hasattr(source, name):
                    spy = self._spy(getattr(source, name))
                    stack.enter_context(mock.patch.object(source, name, spy))
            module(*arguments, **keywords)

    def _hook(self, name):
        def record(_, inputs, output):
            self.inputs[name], self.outputs[name] = inputs, output

        return record

    def _spy(self, rotate):
        def record(*arguments, **keywords):
            self.rotations.append(rotate(*arguments, **keywords))
            return self.rotations[-1]

        return record

    def _attend(self, module, q, k, v, mask, scaling, **_):
        q_, k_, v_ = (x.transpose(1, 2) for x in (q, k, v))
        self.attention = SimpleNamespace(q=q_, k=k_, v=v_, mask=mask == 0, scale=scaling)
        # A sequence at a time, since the weights of one take gigabytes at real sizes.
        sequences = zip(*(x.split(1) for x in (q, k, v, mask)), strict=True)
        return torch.cat([self._eager(module, *one, scaling)[0] for one in sequences]), None
