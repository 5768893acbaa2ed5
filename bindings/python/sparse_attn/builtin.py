"""Each built-in program as a function: `builtin.sliding_window(q, k, v, window=128)`."""

from inspect import Parameter, Signature
from typing import Any

from sparse_attn import _core
from sparse_attn._program import Program, load

__all__ = _core.builtin_names()


def _signature(program: Program) -> Signature:
    optional: dict[str, Any] = {
        **{x.name: (float if x.real else int) | None for x in program._signature.parameters},
        **dict.fromkeys(program.outputs, Any),
        "deterministic": bool | None,
    }
    either, by_name = Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY
    return Signature(
        [Parameter(name, either, annotation=Any) for name in program.inputs]
        + [Parameter(name, by_name, default=None, annotation=x) for name, x in optional.items()]
    )


def __getattr__(name: str) -> Program:
    if name not in __all__:
        raise AttributeError(f"no program '{name}' is built in; there are {', '.join(__all__)}")
    program = load(name)
    # For help() and editors.
    vars(program).update(__doc__=program.summary, __signature__=_signature(program))
    kept: Program = globals().setdefault(name, program)
    return kept


def __dir__() -> list[str]:
    return __all__
