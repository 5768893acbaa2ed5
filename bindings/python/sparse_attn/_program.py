import collections
import os
from typing import Any

from sparse_attn import _core
from sparse_attn._error import Error
from sparse_attn._frameworks import Framework, framework_of


class Program:
    """A parsed program, from `load` or `Program.from_text`. Threads may share one.

    It holds the kernels that its calls have compiled, so keep it rather than load it again.
    """

    __module__ = "sparse_attn"

    def __init__(self, handle: _core.Program) -> None:
        if not isinstance(handle, _core.Program):
            raise TypeError("a Program comes from sparse_attn.load() or Program.from_text()")
        self._handle = handle
        self.name = handle.name
        self.summary = handle.summary
        self.inputs = handle.inputs
        self.outputs = handle.outputs
        self.parameters = handle.parameters
        self._keywords = frozenset(self.inputs + self.outputs + self.parameters)
        make_tuple_type: Any = collections.namedtuple
        self._named = make_tuple_type("Outputs", self.outputs, rename=True)._make

    @staticmethod
    def from_text(text: str) -> "Program":
        """Parses and verifies a program in the sparse_attn dialect."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, got {type(text).__qualname__}")
        return Program(_core.from_text(text.encode(errors="replace")))

    def __call__(self, /, *, deterministic: bool = False, **arguments: Any) -> Any:
        """Runs the program where its inputs are, and returns its outputs as a named tuple.

        Inputs and parameters are given by name. An output that is given is written in place; the
        others are allocated. On a GPU the work is queued on PyTorch's current stream.
        With `deterministic`, bits depend neither on the run nor on other queries.
        """
        call, framework, like = self._begin(arguments, deterministic)
        outputs = self._bind_outputs(call, framework, like, arguments)
        framework.run(call, like)
        return self._named(outputs)

    def remarks(self, /, *, deterministic: bool = False, **arguments: Any) -> list[str]:
        """Compiles this call without running it, and says why it gets no faster schedule."""
        call, framework, like = self._begin(arguments, deterministic)
        if any(arguments.get(name) is not None for name in self.outputs):
            self._bind_outputs(call, framework, like, arguments)
        return call.remarks().splitlines()

    def __repr__(self) -> str:
        keywords = ", ".join(self.inputs + self.parameters)
        return f"<sparse_attn.Program {self.name}({keywords}) -> ({', '.join(self.outputs)})>"

    def _begin(
        self, arguments: dict[str, Any], deterministic: bool
    ) -> tuple[_core.Call, Framework, Any]:
        if not self._keywords.issuperset(arguments):
            unknown = next(name for name in arguments if name not in self._keywords)
            known = ", ".join(self.inputs + self.parameters + self.outputs)
            raise Error(f"{self.name} has no argument '{unknown}'; it takes {known}")
        try:
            like = arguments[self.inputs[0]]
            framework = framework_of(self.inputs[0], like)
            inputs = [framework.export(name, arguments[name]) for name in self.inputs]
        except KeyError as missing:
            needed = ", ".join(self.inputs)
            raise Error(f"input {missing} is missing; {self.name} needs {needed}") from None
        parameters = [arguments.get(name) for name in self.parameters]
        return _core.Call(self._handle, inputs, parameters, bool(deterministic)), framework, like

    def _bind_outputs(
        self, call: _core.Call, framework: Framework, like: Any, arguments: dict[str, Any]
    ) -> list[Any]:
        outputs = [arguments.get(name) for name in self.outputs]
        if any(output is None for output in outputs):
            for i, (shape, dtype) in enumerate(call.infer_outputs()):
                if outputs[i] is None:
                    outputs[i] = framework.empty(like, shape, dtype)
        call.set_outputs(list(map(framework.export, self.outputs, outputs)))
        return outputs


def load(name_or_path: str | os.PathLike[str]) -> Program:
    """Loads a built-in program or a file. A str names a file if it has a "/" or ends in ".mlir"."""
    encoded = os.fsencode(name_or_path)
    if isinstance(name_or_path, str) and b"/" not in encoded and not encoded.endswith(b".mlir"):
        return Program(_core.from_builtin(encoded))
    return Program(_core.from_file(encoded))
