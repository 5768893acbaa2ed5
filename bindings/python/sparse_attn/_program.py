import collections
import functools
import os
from collections.abc import Sequence
from typing import Any

from sparse_attn import _core, _frameworks
from sparse_attn._compiling import is_compiling
from sparse_attn._error import Error
from sparse_attn._frameworks import Arguments, framework_of
from sparse_attn._problem import Problem
from sparse_attn._signature import Signature, SymbolInfo, TensorInfo


class Outline:
    """What a call must know of a program, as plain values, which torch.compile can hold."""

    def __init__(
        self,
        ir: str,
        inputs: tuple[str, ...],
        outputs: tuple[str, ...],
        parameters: tuple[str, ...],
        types: tuple[str | None, ...],
        written: tuple[int, ...],
    ) -> None:
        self.ir = ir
        self.inputs = inputs
        self.outputs = outputs
        self.parameters = parameters
        self._types = types  # Of the inputs. None is the program's float type.
        self._written = written  # Places among the inputs.


class Program(Outline):
    """A parsed program, from `load` or `Program.from_text`. Threads may share one.

    It holds the kernels that its calls have compiled, so keep it rather than load it again.
    """

    __module__ = "sparse_attn"

    def __init__(self, handle: _core.Program) -> None:
        if not isinstance(handle, _core.Program):
            raise TypeError("a Program comes from sparse_attn.load() or Program.from_text()")
        self._handle = handle
        self.name, self.summary, ir, inputs, outputs, dimensions, parameters = handle.info()
        self._signature = Signature(
            tuple(map(TensorInfo._make, inputs)),
            tuple(map(TensorInfo._make, outputs)),
            tuple(map(SymbolInfo._make, dimensions)),
            tuple(map(SymbolInfo._make, parameters)),
        )
        super().__init__(
            ir,
            tuple(info.name for info in self._signature.inputs),
            tuple(info.name for info in self._signature.outputs),
            tuple(info.name for info in self._signature.parameters),
            tuple(info.dtype for info in self._signature.inputs),
            tuple(place for place, info in enumerate(self._signature.inputs) if info.written),
        )
        make_tuple_type: Any = collections.namedtuple
        self._named = make_tuple_type("Outputs", self.outputs, rename=True)

    @staticmethod
    def from_text(text: str) -> "Program":
        """Parses and verifies a program in the sparse_attn dialect."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, got {type(text).__qualname__}")
        return Program(_core.from_text(text.encode(errors="replace")))

    def __call__(self, /, *inputs: Any, **arguments: Any) -> Any:
        """Runs the program where its inputs are, and returns its outputs as a named tuple.

        Inputs are given by position or name, and parameters by name. An output that is given is
        written in place; the others are allocated. On a GPU the work is queued on PyTorch's current
        stream. With `deterministic=True`, bits depend neither on the run nor on other queries.
        """
        if not is_compiling() and (shortcut := _frameworks.shortcut):
            done = shortcut(self._handle, self.inputs, self.parameters, inputs, arguments)
            if done is not None:
                return tuple.__new__(self._named, done)
        given = self._sort(inputs, arguments)
        return self._named(*framework_of(self.inputs[0], given[0][0]).run(self, *given))

    def bind(self, /, *inputs: Any, **arguments: Any) -> Problem:
        """This call, to print, draw or prepare."""
        return Problem(self, self._sort(inputs, arguments))

    def remarks(self, /, *inputs: Any, **arguments: Any) -> list[str]:
        """Compiles this call without running it, and says why it gets no faster schedule."""
        return self.bind(*inputs, **arguments).remarks()

    def differentiate(
        self, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
    ) -> tuple["Program", "Program"]:
        """The training forward and the backward program, for frameworks other than PyTorch.

        `inputs` get gradients, by default all that can. `outputs` have them, by default "out".
        """
        names = {"inputs": inputs, "outputs": outputs}
        for keyword, given in names.items():
            if isinstance(given, str) or not all(isinstance(name, str) for name in given):
                raise Error(f"'{keyword}' must be a list of names")
        forward, backward = self._handle.differentiate(list(inputs), list(outputs))
        return Program(forward), Program(backward)

    def with_views(self, views: str) -> "Program":
        """This program over other storage, such as "queries=ragged,keys=paged,append"."""
        if not isinstance(views, str):
            raise Error(f"'views' must be a str, got {type(views).__name__}")
        return Program(self._handle.with_views(views.encode(errors="replace")))

    def __repr__(self) -> str:
        keywords = ", ".join(self.inputs + self.parameters)
        return f"<sparse_attn.Program {self.name}({keywords}) -> ({', '.join(self.outputs)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Program.from_text, (self.ir,)

    def _sort(self, positional: tuple[Any, ...], arguments: dict[str, Any]) -> Arguments:
        inputs = [*positional]
        if len(inputs) > len(self.inputs):
            raise Error(f"{self.name} takes {self._needs()} by position, and the rest by name")
        for name in self.inputs[len(inputs) :]:
            if name not in arguments:
                raise Error(f"input '{name}' is missing; {self.name} needs {self._needs()}")
            inputs.append(arguments.pop(name))
        parameters = [arguments.pop(name, None) for name in self.parameters]
        is_output = "deterministic" in self.outputs
        deterministic = None if is_output else arguments.pop("deterministic", None)
        if not arguments:
            return inputs, parameters, None, deterministic
        outputs = [arguments.pop(name, None) for name in self.outputs]
        for name in arguments:
            if name in self.inputs:
                raise Error(f"input '{name}' is given both by position and by name")
            known = ", ".join(self.inputs + self.parameters + self.outputs)
            raise Error(f"{self.name} has no argument '{name}'; it takes {known}")
        any_given = any(output is not None for output in outputs)
        return inputs, parameters, outputs if any_given else None, deterministic

    def _needs(self) -> str:
        return ", ".join(self.inputs)


# Pickles name this function, and must outlast the name of this module.
Program.from_text.__module__ = "sparse_attn"


def load(name_or_path: str | os.PathLike[str]) -> Program:
    """Loads a built-in program, a file of IR or a bundle. A str with a "/" or a "." is a path."""
    encoded = os.fsencode(name_or_path)
    if isinstance(name_or_path, str) and b"/" not in encoded and b"." not in encoded:
        return Program(_core.from_builtin(encoded))
    return Program(_core.from_file(encoded))


# For callers that hold only the text: custom ops, and patterns.
program_of = functools.lru_cache(1024)(Program.from_text)
