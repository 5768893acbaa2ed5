"""Which derived programs autograd runs, and where their tensors come from."""

import functools
from typing import NamedTuple

from sparse_attn._program import Program

_FLOATS = (None, "float32")


class Backward(NamedTuple):
    program: Program
    # Places among the saved tensors and then the outputs' gradients.
    inputs: tuple[int, ...]
    # Places among the original inputs.
    outputs: tuple[int, ...]


def _reached(program: Program, wanted: list[str], outputs: list[str]) -> list[str]:
    flags = program._handle.trace_gradients(outputs) if wanted and outputs else []
    return [name for name in wanted if flags and flags[program.inputs.index(name)]]


class Derived:
    """A training forward, which saves enough for the gradients of any of its outputs."""

    def __init__(self, program: Program, inputs: list[str], outputs: list[str]) -> None:
        self._program, self._inputs, self._outputs = program, inputs, outputs
        self.forward, backward = program.differentiate(inputs, outputs)
        names = self.forward.inputs + self.forward.outputs
        # Places among the forward's inputs and then its outputs.
        self.saved = tuple(i for i, name in enumerate(names) if name in backward.inputs)
        self.constant_outputs = tuple(
            i for i, name in enumerate(program.outputs) if name not in outputs
        )
        self._available = [names[i] for i in self.saved] + [f"d_{x}" for x in program.outputs]
        self._steps: dict[tuple[bool, ...], Backward | None] = {}

    def backward(self, has_gradient: tuple[bool, ...]) -> Backward | None:
        if has_gradient not in self._steps:
            self._steps[has_gradient] = self._derive(has_gradient)
        return self._steps[has_gradient]

    def _derive(self, has_gradient: tuple[bool, ...]) -> Backward | None:
        program = self._program
        outputs = [name for name in self._outputs if has_gradient[program.outputs.index(name)]]
        if not (inputs := _reached(program, self._inputs, outputs)):
            return None
        backward = program.differentiate(inputs, outputs)[1]
        return Backward(
            backward,
            tuple(map(self._available.index, backward.inputs)),
            tuple(program.inputs.index(name.removeprefix("d_")) for name in backward.outputs),
        )


@functools.lru_cache(1024)
def derive(program: Program, requires_gradient: tuple[bool, ...]) -> Derived | None:
    """None if no gradient reaches those inputs."""
    wanted = [name for name, flag in zip(program.inputs, requires_gradient, strict=True) if flag]
    floats = [info.name for info in program._signature.outputs if info.dtype in _FLOATS]
    outputs = [name for name in floats if _reached(program, wanted, [name])]
    return Derived(program, _reached(program, wanted, outputs), outputs) if outputs else None
