"""A call that is looked at rather than run. The command-line tool does the printing and drawing."""

import array
import dataclasses
import json
import math
import operator
import random
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from sparse_attn import _core
from sparse_attn._error import Error
from sparse_attn._frameworks import Arguments, framework_of
from sparse_attn._tools import tool

if TYPE_CHECKING:
    from sparse_attn._program import Program

_NOISE_PERIOD = 32749  # A prime, so that rows differ.
_FILE_TYPES = {
    "bfloat16": "BF16",
    "float16": "F16",
    "float32": "F32",
    "float8_e4m3fn": "F8_E4M3",
    "int8": "I8",
    "uint8": "U8",
    "int32": "I32",
    "int64": "I64",
    "bool": "BOOL",
}


@dataclasses.dataclass(frozen=True)
class Noise:
    """Stands in for an input that a pattern leaves to its attention: normal floats."""

    shape: tuple[int, ...]
    dtype: str

    def to_bytes(self, seed: str) -> bytes:
        normal = random.Random(seed).gauss
        values = [normal(0, 1) for _ in range(_NOISE_PERIOD)]
        data = struct.pack(f"{len(values)}{'e' if self.dtype == 'float16' else 'f'}", *values)
        if self.dtype == "bfloat16":
            data = array.array("H", data)[1::2].tobytes()
        size = math.prod(self.shape) * _core.item_size(self.dtype)
        return (data * (size // len(data) + 1))[:size]


@dataclasses.dataclass(frozen=True, repr=False)
class Picture:
    """The keys that each query reads. A notebook shows `png`, and a terminal `text`."""

    __module__ = "sparse_attn"

    text: str
    png: bytes

    def __repr__(self) -> str:
        return self.text

    def _repr_png_(self) -> bytes:
        return self.png


class Problem:
    """A program with its arguments, from `Program.bind` or `Pattern.bind`."""

    __module__ = "sparse_attn"

    def __init__(self, program: "Program", arguments: Arguments, ir: str | None = None) -> None:
        """`ir` is the same program, with the call's numbers as its defaults."""
        self._program = program
        self._arguments = arguments
        self.ir = ir or program.ir

    def cuda(self, arch: str | None = None) -> str:
        """The kernels for contiguous tensors. `arch` is by default the GPU's, or else "sm_90a"."""
        options = [] if arch is None else [f"--arch={arch}"]
        with tempfile.TemporaryDirectory() as folder:
            return self._run_tool(Path(folder), ["compile", *options], with_data=False)

    def draw(self, batch: int = 0, head: int = 0) -> Picture:
        """The keys that one head of one sequence reads, with queries down and keys across."""
        options = [f"--batch={operator.index(batch)}", f"--head={operator.index(head)}"]
        with tempfile.TemporaryDirectory() as folder:
            text = self._run_tool(Path(folder), ["show", *options, "-o", "keys.png"], True)
            return Picture(text, Path(folder, "keys.png").read_bytes())

    def remarks(self) -> list[str]:
        """Compiles the call without running it, and says why it gets no faster schedule."""
        return self._begin().remarks().splitlines()

    def prepare(self, **ranges: tuple[int, int]) -> None:
        """Compiles and loads the kernels of this call, and of all that differ from it within the
        ranges of dimensions and integer parameters: `prepare(N=(1, 131072))`."""
        bounds = []
        for name, given in ranges.items():
            is_pair = isinstance(given, tuple) and len(given) == 2
            if not is_pair or not all(isinstance(x, int) and abs(x) < 2**63 for x in given):
                raise Error(f"'{name}' must be a pair of integers, the least and the greatest")
            bounds.append((name, *given))
        self._begin().prepare(bounds)

    def __repr__(self) -> str:
        return f"<sparse_attn.Problem of {self._program.name}>"

    def _repr_png_(self) -> bytes:
        return self.draw().png

    def _begin(self) -> _core.Call:
        """A call that must not run: what was converted or allocated for it is gone."""
        inputs, parameters, outputs, deterministic = self._arguments
        framework = framework_of(self._program.inputs[0], inputs[0])
        copies = outputs and list(outputs)
        return framework.begin(self._program, inputs, parameters, copies, deterministic)

    def _run_tool(self, folder: Path, words: list[str], with_data: bool) -> str:
        _, parameters, _, deterministic = self._arguments
        (folder / "program.mlir").write_text(self._program.ir, encoding="utf-8")
        self._write_inputs(folder / "inputs.safetensors", with_data)
        command = [str(tool("sparse-attn")), *words, "program.mlir", "--inputs=inputs.safetensors"]
        for name, value in zip(self._program.parameters, parameters, strict=True):
            if value is not None:
                if not hasattr(value, "__float__"):
                    raise Error(f"'{name}' must be a number, got {type(value).__name__}")
                command.append(f"--param={name}={float(value):.17g}")
        command += ["--deterministic"] * bool(deterministic)
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        if done.returncode < 0:
            raise Error(f"sparse-attn {words[0]} ended on signal {-done.returncode}", "internal")
        if done.returncode != 0:
            raise Error(done.stderr.decode(errors="replace").strip().removeprefix("error: "))
        return done.stdout.decode(errors="replace")

    def _write_inputs(self, path: Path, with_data: bool) -> None:
        """As safetensors. Without data, the file is a header and a hole."""
        inputs = dict(zip(self._program.inputs, self._arguments[0], strict=True))
        header, end = {}, 0
        for name, x in inputs.items():
            own = isinstance(x, Noise)
            shape, dtype = (x.shape, x.dtype) if own else framework_of(name, x).describe(x)
            if dtype not in _FILE_TYPES:
                raise Error(f"'{name}' cannot be {dtype}")
            start, end = end, end + math.prod(shape) * _core.item_size(dtype)
            header[name] = {
                "dtype": _FILE_TYPES[dtype],
                "shape": list(shape),
                "data_offsets": [start, end],
            }
        encoded = json.dumps(header).encode()
        with path.open("wb") as file:
            file.write(struct.pack("<Q", len(encoded)) + encoded)
            file.truncate(file.tell() + end)
            for name, x in inputs.items() if with_data else ():
                own = isinstance(x, Noise)
                file.write(x.to_bytes(name) if own else framework_of(name, x).to_bytes(x))
