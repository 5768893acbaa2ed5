"""What wrappers that rearrange a call's tensors need to know of programs and patterns."""

import re
from typing import Any

from sparse_attn import _emitting, patterns
from sparse_attn._error import Error
from sparse_attn._program import Program
from sparse_attn._signature import TensorInfo
from sparse_attn.patterns import Pattern

#: A program, its inputs, and its parameters by name.
Call = tuple[Program, list[Any], dict[str, Any]]

_CAUSAL = ("causal", "window", "tail")
_VALUE = r"%[\w$.-]+"


def length_of(info: TensorInfo) -> str | None:
    """Gives "S" if the tensor has a row for each query, and "N" if it has one for each key."""
    return info.shape[1] if info.shape[:2] in (("B", "S"), ("B", "N")) else None


def _call(program: Program, inputs: list[Any], numbers: list[Any]) -> Call:
    parameters = dict(zip(program.parameters, numbers, strict=True))
    return program, patterns._converted(program, inputs), parameters


def attention(q: Any, k: Any, v: Any, pattern: Pattern | None, **options: Any) -> Call:
    """What `patterns.attention` would run."""
    fields, inputs, numbers = patterns._arrange(q, k, v, pattern, **options)
    form = None if pattern is None else pattern._form
    return _call(_emitting._program(form, fields), inputs, numbers)


def select(q: Any, k: Any, pattern: Pattern) -> Call:
    """What `patterns.select` would run."""
    fields, inputs, numbers = patterns._arrange(q, k, k, pattern)
    return _call(_emitting._program(pattern._form, (fields[0], None)), inputs, numbers)


def _is_causal(form: _emitting.Form | None) -> bool:
    match form:
        case ("union", *parts):
            return all(map(_is_causal, parts))
        case ("intersect", *parts):
            return any(map(_is_causal, parts))
        case ("top", _, among, *_):
            return _is_causal(among)
    return form is not None and form[0] in _CAUSAL


def within_past(pattern: Pattern | None, sharded: bool) -> Pattern:
    """The pattern without any later key. One that has none keeps its form, and its kernels."""
    if pattern is None:
        return patterns.causal()
    patterns._check("'pattern'", pattern, Pattern)
    if sharded and _ranks_later_keys(pattern._form):
        raise Error("a selection on shards must be 'among' causal keys", "unsupported")
    return pattern if _is_causal(pattern._form) else pattern & patterns.causal()


def _ranks_later_keys(form: _emitting.Form) -> bool:
    """Whether a selection in it has candidates after the query."""
    if form[0] in ("union", "intersect"):
        return any(map(_ranks_later_keys, form[1:]))
    return form[0] == "top" and not _is_causal(form)


def _sees_lengths(program: Program, text: str) -> bool:
    """Whether it could tell a shard's lengths from the whole's, or reads at a computed position."""
    infos = {f"%{info.name}": info for info in program._signature.inputs}
    body = text.partition("{")[2]
    for region in re.findall(r"\{[^{}]*\}", body):
        rest = region
        # A query's index changes with the shard, but so do the rows that it reads.
        first = rf"({_VALUE})\s*=\s*value\s*\(\s*N\s*-\s*S\s*\)"
        index = re.search(rf"{first}\s*:\s*i32\s+({_VALUE})\s*=\s*arith.subi [^,]+, \1\s", region)
        local = set(index.groups()) if index else set()
        rest = rest.replace(index[0], "") if index else rest
        for read in re.finditer(rf"\bread\s+({_VALUE})\s*\[([^\]]*)\]", region):
            info, rows = infos.get(read[1]), re.findall(_VALUE, read[2])[1:2]
            if info and length_of(info) == "N" and re.search(rf"{re.escape(rows[0])}\s*=", region):
                return True
            if not info or length_of(info) == "S":
                rest = rest.replace(read[0], "")
        if local.intersection(re.findall(_VALUE, rest)):
            return True
        body = body.replace(region, rest)
    defaults = [parameter.default or "" for parameter in program._signature.parameters]
    return re.search(r"(?<![%\w$.])[SN]\b", " ".join([body, *defaults])) is not None


def infer_causal(program: Program) -> bool | None:
    """True if no query depends on a later key, False if none depends on its position, else None."""
    text = re.sub(r'"(?:[^"\\]|\\.)*"|//.*', lambda x: '""' * (x[0][0] == '"'), program.ir)
    # Ops in MLIR's generic form are not read, and a group of results counts as its first.
    if re.search(r'""\s*\(', text) or _sees_lengths(program, text):
        return None
    text = re.sub(rf"({_VALUE})\s*:\s*\d+(?=\s*[=,])", r"\1", text)
    # An op's text ends at a region, at the next op's results, or at the program's end.
    results = rf"(?:{_VALUE}\s*,\s*)*{_VALUE}\s*="
    ops = re.findall(rf"({_VALUE})\s*=\s*([\w.]+)((?:(?!{results}|\breturn\b)[^{{}}])*)", text)
    past: set[str] = set()
    causal, positional = True, False
    for result, name, rest in ops:
        kind = name.removeprefix("sparse_attn.")
        operands = re.findall(_VALUE, rest)
        ranges = re.findall(rf"\b(?:over|among)\s*\(\s*({_VALUE})", rest)
        if kind in ("attend", "kl_divergence", "top_k", "top_p"):
            sources = 1 + len(re.findall(r"\balso\s*\(", rest))
            causal &= len(ranges) == sources and past.issuperset(ranges)
        if (
            kind in (*_CAUSAL, "top_k", "top_p", "expand")
            or (kind == "union" and past.issuperset(operands))
            or (kind == "intersect" and not past.isdisjoint(operands))
        ):
            past.add(result)
        positional |= kind in (*_CAUSAL, "documents", "mask", "rope")
        positional |= re.search(r"\b(?:score|activation)\s*\(", rest) is not None
    return False if not positional else True if causal and past else None
