"""Writes builtin.pyi into a built package, from the programs in its library.

Usage: write_stubs.py PACKAGE
"""

import importlib
import inspect
import sys
from pathlib import Path

HEADER = """from typing import Any, NamedTuple

from sparse_attn._program import Program
"""
ENTRY = '''
class _{name}_outputs(NamedTuple):
{fields}

class _{name}(Program):
    def __call__(self, {arguments}) -> _{name}_outputs:  # type: ignore[override]
        """{summary}"""

{name}: _{name}
'''


def declaration(parameter: inspect.Parameter) -> str:
    default = "" if parameter.default is parameter.empty else " = ..."
    return f"{parameter.name}: {inspect.formatannotation(parameter.annotation)}{default}"


def main(package: Path) -> None:
    sys.path.insert(0, str(package.parent))
    builtin = importlib.import_module("sparse_attn.builtin")
    text = HEADER
    for name in builtin.__all__:
        program = getattr(builtin, name)
        arguments = list(map(declaration, inspect.signature(program).parameters.values()))
        arguments.insert(len(program.inputs), "*")
        text += ENTRY.format(
            name=name,
            fields="\n".join(f"    {output}: Any" for output in program.outputs),
            arguments=", ".join(arguments),
            summary=program.summary.replace('"', "'"),
        )
    (package / "builtin.pyi").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
