"""Sparse attention, compiled just in time.

window = sparse_attn.load("sliding_window")
out, lse = window(q=q, k=k, v=v, window=128)
"""

from sparse_attn import _core
from sparse_attn._error import Error
from sparse_attn._program import Program, load

__all__ = ["Error", "Program", "counters", "load", "programs"]
__version__ = _core.version()


def programs() -> list[str]:
    """The names of the built-in programs, in alphabetical order."""
    return _core.builtin_names()


def counters() -> dict[str, int]:
    """How many plans and cubins this process has compiled, or has read from the disk cache."""
    return _core.counters()
