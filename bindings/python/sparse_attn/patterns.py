"""Which keys each query reads. Patterns combine with `&` and `|`:

    keys = causal() & window(1024) | top_k(64, by=score(index_q, index_k))
    out = attention(q, k, v, keys)

With S queries and N keys, query i has the position N - S + i. A pattern holds its tensors, not
copies. Its numbers are passed at launch, but for the sizes of blocks and pools.
"""

import operator
from collections.abc import Callable
from typing import Any, Literal

from sparse_attn import _emitting, _preview, _tracing
from sparse_attn._compiling import is_compiling, is_integer
from sparse_attn._emitting import Form
from sparse_attn._error import Error
from sparse_attn._frameworks import Arguments, framework_of, is_array
from sparse_attn._problem import Picture, Problem
from sparse_attn._program import Outline

__all__ = [
    "Keys",
    "Pattern",
    "Scores",
    "attention",
    "blocks",
    "causal",
    "documents",
    "indices",
    "mask",
    "pool",
    "prefix",
    "score",
    "select",
    "table",
    "tail",
    "top_k",
    "top_p",
    "window",
]

MaskFunction = Callable[[Any, Any, Any, Any], Any]
ScoreFunction = Callable[[Any, Any, Any, Any, Any], Any]


class _Node:
    """A form of _emitting, with its tensors and numbers."""

    def __init__(
        self,
        form: Form,
        parts: tuple["_Node | None", ...] = (),
        tensors: tuple[Any, ...] = (),
        numbers: tuple[Any, ...] = (),
    ) -> None:
        self._form = form
        self._tensors: tuple[Any, ...] = ()
        self._numbers: tuple[Any, ...] = ()
        for part in parts:
            if part is not None:
                self._tensors += part._tensors
                self._numbers += part._numbers
        self._tensors += tensors
        self._numbers += numbers


class Keys(_Node):
    """Pooled keys, from `pool`."""


class Scores(_Node):
    """What `top_k` and `top_p` rank, from `score` or `pool`."""


class Pattern(_Node):
    """A set of keys for each query. It never changes, so calls and threads may share one."""

    def __and__(self, other: "Pattern") -> "Pattern":
        return self._join("intersect", other)

    def __or__(self, other: "Pattern") -> "Pattern":
        return self._join("union", other)

    def _join(self, kind: str, other: "Pattern") -> "Pattern":
        _check("the other operand", other, Pattern)
        left = self._form[1:] if self._form[0] == kind else (self._form,)
        right = other._form[1:] if other._form[0] == kind else (other._form,)
        return Pattern((kind, *left, *right), (self, other))

    def __bool__(self) -> bool:
        raise Error("a pattern is neither true nor false: combine patterns with & and |")

    @property
    def ir(self) -> str:
        """A program that attends over this pattern, with its numbers as defaults."""
        return _emitting.write(self._form, _emitting.Options(), (None, *self._numbers))

    def cuda(self, arch: str | None = None) -> str:
        """The kernels for one bf16 head of size 128. `bind` gives those for your tensors."""
        return _preview.problem_of(self.ir, self._tensors).cuda(arch)

    def draw(
        self, queries: int | None = None, keys: int | None = None, *, batch: int = 0, head: int = 0
    ) -> Picture:
        """Lengths default to what the pattern's tensors and numbers suggest. q and k are random."""
        for name, size in ("queries", queries), ("keys", keys):
            if size is not None:
                _integer(name, size, 1)
        batch, head = _integer("batch", batch, 0), _integer("head", head, 0)
        problem = _preview.problem_of(self.ir, self._tensors, queries, keys, batch, head)
        return problem.draw(batch, head)

    def bind(
        self,
        q: Any,
        k: Any,
        v: Any,
        *,
        score_mod: ScoreFunction | None = None,
        scale: float | None = None,
        sinks: Any = None,
        value_dim: int | None = None,
        deterministic: bool | None = None,
    ) -> Problem:
        """That call of `attention`, to print, draw or prepare."""
        fields, inputs, numbers = _arrange(q, k, v, self, score_mod, scale, sinks, value_dim)
        program = _emitting.program_for(self._form, fields)
        arguments: Arguments = _converted(program, inputs), numbers, None, deterministic
        ir = _emitting.write(self._form, _emitting.Options(*fields), numbers)
        return Problem(program, arguments, ir)

    def _repr_png_(self) -> bytes:
        return self.draw().png

    def __repr__(self) -> str:
        return f"<sparse_attn.patterns.Pattern {_preview.summary(self._form)}>"


def _check(name: str, value: object, expected: type) -> None:
    if not isinstance(value, expected):
        advice = "; wrap a function in mask()" if callable(value) and expected is Pattern else ""
        got = type(value).__name__
        raise Error(f"{name} must be a {expected.__name__}, got {got}{advice}")


def _integer(name: str, value: Any, least: int) -> Any:
    if not is_integer(value):
        if is_array(value) or not hasattr(value, "__index__"):
            raise Error(f"'{name}' must be an integer, got {type(value).__name__}")
        value = operator.index(value)
    if value < least:
        raise Error(f"'{name}' must be at least {least}, got {value}")
    return value


def _size(name: str, value: Any) -> int:
    """An integer that is compiled in, and so cannot stay a symbol of torch.compile."""
    return operator.index(_integer(name, value, 1))


def _rank(name: str, array: Any, kind: str, *layouts: str) -> int:
    shape, dtype = framework_of(name, array).describe(array)
    if kind not in dtype:
        raise Error(f"'{name}' must hold {kind}s, got {dtype}")
    if len(shape) not in [layout.count(",") + 1 for layout in layouts]:
        raise Error(f"'{name}' must be {' or '.join(layouts)}, got shape {list(shape)}")
    return len(shape)


def _given(*values: Any) -> tuple[Any, ...]:
    return tuple([value for value in values if value is not None])


def causal(lag: int = 0) -> Pattern:
    """The keys up to the query's position less `lag`."""
    if _integer("lag", lag, 0) > 1:
        return Pattern(("causal", None), numbers=(lag,))
    return Pattern(("causal", 1 if lag else 0))


def window(size: int) -> Pattern:
    """The query's own key and the `size - 1` before it."""
    return Pattern(("window",), numbers=(_integer("size", size, 1),))


def prefix(length: Any) -> Pattern:
    """The first `length` keys, for every query. A number, or integers [B]."""
    if is_array(length):
        _rank("length", length, "int", "[B]")
        return Pattern(("prefixes",), tensors=(length,))
    return Pattern(("prefix",), numbers=(_integer("length", length, 0),))


def documents(ids: Any) -> Pattern:
    """The keys whose id is the query's, in integers [B, N]. Not causal."""
    _rank("ids", ids, "int", "[B, N]")
    return Pattern(("documents",), tensors=(ids,))


def blocks(table: Any, size: int | tuple[int, int] = 128) -> Pattern:
    """The blocks that a bool table [B, (X,) query blocks, key blocks] marks. X divides H."""
    rank = _rank("table", table, "bool", "[B, rows, columns]", "[B, X, rows, columns]")
    sizes = size if isinstance(size, tuple) and len(size) == 2 else (size, size)
    form = ("blocks", rank, _size("size", sizes[0]), _size("size", sizes[1]))
    return Pattern(form, tensors=(table,))


def indices(keys: Any, counts: Any = None) -> Pattern:
    """The keys that each query lists, in integers [B, S, (X,) K]. -1 is an empty slot."""
    rank = _rank("keys", keys, "int", "[B, S, K]", "[B, S, X, K]")
    if counts is not None:
        _rank("counts", counts, "int", "[B, S]" if rank == 3 else "[B, S, X]")
    return Pattern(("indices", rank, counts is not None), tensors=_given(keys, counts))


def tail(stride: int, own: bool = False) -> Pattern:
    """The tokens up to the query that no complete pool holds; with `own`, its pool so far."""
    return Pattern(("tail", _size("stride", stride), bool(own)))


def _traced(name: str, function: Any, arguments: tuple[str, ...]) -> _Node:
    trace = _tracing.trace(name, function, arguments)
    return _Node(tuple(trace.steps), (), tuple(trace.tables), tuple(trace.numbers))


def _mask(name: str, function: MaskFunction, query: str) -> Pattern:
    traced = _traced(name, function, ("batch", "head", query, "key"))
    return Pattern(("mask", traced._form), (traced,))


def mask(function: MaskFunction) -> Pattern:
    """The keys for which `function(b, h, q_idx, kv_idx)` is true. q_idx is the query's position.

    The function is traced once, now. It may index the tensors that it captures.
    """
    return _mask("function", function, "position")


def table(array: Any) -> Any:
    """Lets a traced function index an array that is not PyTorch's: `table(ids)[b, kv_idx]`."""
    return array if is_compiling() else _tracing.Table(array)


def _keys(name: str, keys: Any) -> _Node:
    if keys is None:
        return Keys(("own_keys",))
    if isinstance(keys, Keys):
        return keys
    rank = _rank(name, keys, "float", "[B, N, D]", "[B, N, G, D]")
    return Keys(("given_keys", rank), tensors=(keys,))


def pool(
    stride: int,
    x: Any = None,
    kind: Literal["mean", "max", "softmax"] = "mean",
    *,
    gate: Any = None,
    bias: Any = None,
) -> Any:
    """Pools each `stride` tokens of keys (by default the attention's own), or of a `score(...)`.

    "softmax" weighs keys by `gate`, which is shaped like them, plus `bias` [stride, D].
    """
    kinds = [known for known in ("mean", "max", "softmax") if known == kind]
    if not kinds:
        raise Error(f"'kind' must be 'mean', 'max' or 'softmax', got {kind!r}")
    if (kind == "softmax") != (gate is not None) or (gate is None and bias is not None):
        raise Error("'gate' is needed by the kind 'softmax', and 'gate' and 'bias' by no other")
    source = x if isinstance(x, Scores) else _keys("x", x)
    rank = None if gate is None else _rank("gate", gate, "float", "[B, N, D]", "[B, N, G, D]")
    if bias is not None:
        _rank("bias", bias, "float", "[stride, D]")
    form = ("pool", source._form, kinds[0], _size("stride", stride), rank, bias is not None)
    return (Scores if isinstance(x, Scores) else Keys)(form, (source,), _given(gate, bias))


def score(
    q: Any = None,
    k: Any = None,
    *,
    weights: Any = None,
    groups: int | None = None,
    scale: float | None = None,
    activation: Callable[[Any], Any] | None = None,
    fp8: bool = False,
) -> Scores:
    """For each group of heads, the sum of `weights * activation(scale * <q, k>)` over its heads.

    q is [B, S, H, D], k is [B, N, (G,) D] or a `pool(...)`, and weights are [B, S, H]. By default
    q and k are the attention's own. With its own q, each head is a group and the scale is the
    attention's. Otherwise there is a group for each head of k, and the scale is 1.
    """
    keys = _keys("k", k)
    if q is not None:
        _rank("q", q, "float", "[B, S, H, D]")
    if weights is not None:
        _rank("weights", weights, "float", "[B, S, H]")
    own = _Node((), (), _given(q, weights), _given(scale))
    traced = None if activation is None else _traced("activation", activation, ("score",))
    form = (
        "score",
        keys._form,
        q is not None,
        weights is not None,
        None if groups is None else _size("groups", groups),
        scale is not None,
        bool(fp8),
        None if traced is None else traced._form,
    )
    return Scores(form, (keys, own, traced))


def _top(numbers: tuple[Any, ...], by: Any, among: Any, forced: Any) -> Pattern:
    if by is None:
        by = score()
    elif is_array(by):
        rank = _rank("by", by, "float", "[B, S, N]", "[B, S, X, N]")
        by = Scores(("given_scores", rank), tensors=(by,))
    _check("'by'", by, Scores)
    forms = []
    for name, part in ("'among'", among), ("'forced'", forced):
        if part is not None:
            _check(name, part, Pattern)
        forms.append(None if part is None else part._form)
    return Pattern(("top", by._form, *forms, len(numbers) == 2), (by, among, forced), (), numbers)


_PAST = causal()


def top_k(
    k: int, by: Any = None, *, among: Pattern | None = _PAST, forced: Pattern | None = None
) -> Pattern:
    """The k keys, or the tokens of the k pools, with the highest scores.

    `by` is a `score(...)` or floats [B, S, (X,) N]; by default, each head's own logits. `among`
    has the candidates: `causal()` by default, and None for all. Those in `forced` come first.
    """
    return _top((_integer("k", k, 0),), by, among, forced)


def top_p(
    p: float,
    k: int,
    by: Any = None,
    *,
    among: Pattern | None = _PAST,
    forced: Pattern | None = None,
) -> Pattern:
    """As `top_k`, but only as many as hold the share p of the softmax of the scores."""
    if not hasattr(p, "__float__") or not 0 < p <= 1:
        raise Error(f"'p' must be a number above 0 and at most 1, got {p!r}")
    return _top((p, _integer("k", k, 0)), by, among, forced)


def _arrange(
    q: Any,
    k: Any,
    v: Any,
    pattern: Pattern | None,
    score_mod: Any = None,
    scale: float | None = None,
    sinks: Any = None,
    value_dim: int | None = None,
) -> tuple[tuple[Any, ...], list[Any], list[Any]]:
    """The fields of _emitting.Options, the inputs and the parameters."""
    inputs = [q, k] if v is k else [q, k, v]
    numbers: list[Any] = [scale] if value_dim is None else [scale, value_dim]
    if sinks is not None:
        inputs.append(sinks)
    if pattern is not None:
        _check("'pattern'", pattern, Pattern)
        inputs += pattern._tensors
        numbers += pattern._numbers
    steps = None
    if score_mod is not None:
        if not isinstance(score_mod, _Node):
            score_mod = _score_mod(score_mod, "position")
        steps = score_mod._form
        inputs += score_mod._tensors
        numbers += score_mod._numbers
    rank = k.ndim if hasattr(k, "ndim") else len(framework_of("k", k).describe(k)[0])
    values = "k" if v is k else "v"
    fields = (3 if rank == 3 else 4, values, sinks is not None, value_dim is not None, steps)
    return fields, inputs, numbers


def _score_mod(function: ScoreFunction, query: str) -> Any:
    return _traced("score_mod", function, ("score", "batch", "head", query, "key"))


def _converted(program: Outline, inputs: list[Any]) -> list[Any]:
    """Gives ids, lists, weights and captured tensors the types that the program declares."""
    for place in range(2, len(inputs)):
        name, dtype = program.inputs[place], program._types[place]
        if dtype is None and not name.startswith("table"):
            continue
        framework = framework_of(name, inputs[place])
        if dtype is None:
            # A table of 16 bits must have the type of q. Only widening it loses nothing.
            wide = framework_of("q", inputs[0]).describe(inputs[0])[1] == "float32"
            dtype = "float32" if wide else framework.describe(inputs[place])[1]
        inputs[place] = framework.convert(name, inputs[place], dtype, inputs[0])
    return inputs


def attention(
    q: Any,
    k: Any,
    v: Any,
    pattern: Pattern | None = None,
    *,
    score_mod: ScoreFunction | None = None,
    scale: float | None = None,
    sinks: Any = None,
    value_dim: int | None = None,
    return_lse: bool = False,
    deterministic: bool | None = None,
) -> Any:
    """Attention over a pattern, by default over all keys. Gives out [B, S, H, Dv], or (out, lse).

    q is [B, S, H, D]. k and v are [B, N, G, D] and [B, N, G, Dv], or have no G axis.
    `score_mod(score, b, h, q_idx, kv_idx)` changes each scaled score, and is traced on each call.
    `sinks` [H] are logits that join the denominator. `value_dim` uses only v's first columns.
    """
    fields, inputs, numbers = _arrange(q, k, v, pattern, score_mod, scale, sinks, value_dim)
    program = _emitting.program_for(None if pattern is None else pattern._form, fields)
    inputs = _converted(program, inputs)
    out, lse = framework_of("q", q).run(program, inputs, numbers, None, deterministic)
    return (out, lse) if return_lse else out


def select(q: Any, k: Any, pattern: Pattern, *, scale: float | None = None) -> tuple[Any, Any]:
    """The keys that a `top_k` or `top_p` chooses, alone or in union with its `tail`.

    Gives int32 rows [B, S, (X,) width] that ascend and are padded with -1, and their lengths.
    """
    _check("'pattern'", pattern, Pattern)
    fields, inputs, numbers = _arrange(q, k, k, pattern, scale=scale)
    program = _emitting.program_for(pattern._form, (fields[0], None))
    inputs = _converted(program, inputs)
    chosen, counts = framework_of("q", q).run(program, inputs, numbers, None, None)
    return chosen, counts
