"""Records what a mask or score function does, by calling it on stand-ins for its arguments.

torch.compile traces through this module, so it only appends to lists. Types and IR are the job of
_scalars, whose result is cached.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from sparse_attn import _scalars
from sparse_attn._compiling import constant, is_compiling, is_integer
from sparse_attn._error import Error
from sparse_attn._frameworks import framework_of, is_array
from sparse_attn._scalars import Step

_LARGEST_F32 = 3.4028234663852886e38
# Numbers are passed at launch, so that a new value compiles nothing. These are worth compiling in.
_LITERAL_OPERATIONS = ("floor_divide", "remainder", "fmod", "pow", "lshift", "rshift")
_LARGEST_LITERAL = 256
_LARGEST_PASSED = 9e37  # A launch refuses 1e38, and so torch.finfo(...).min.
_MOST_NUMBERS = 24
_INDEX_ALL = "index every axis of a captured tensor"

_ALIASES = {
    "absolute": "abs",
    "and": "bitwise_and",
    "bitwise_left_shift": "lshift",
    "bitwise_right_shift": "rshift",
    "clamp_max": "minimum",
    "clamp_min": "maximum",
    "clip": "clamp",
    "clone": "pos",
    "contiguous": "pos",
    "divide": "div",
    "double": "float",
    "equal": "eq",
    "floordiv": "floor_divide",
    "greater": "gt",
    "greater_equal": "ge",
    "invert": "bitwise_not",
    "left_shift": "lshift",
    "less": "lt",
    "less_equal": "le",
    "long": "int",
    "max": "maximum",
    "min": "minimum",
    "mod": "remainder",
    "multiply": "mul",
    "negative": "neg",
    "not_equal": "ne",
    "or": "bitwise_or",
    "positive": "pos",
    "power": "pow",
    "right_shift": "rshift",
    "subtract": "sub",
    "true_divide": "div",
    "truediv": "div",
    "xor": "bitwise_xor",
}
_OPERATORS = ("add", "sub", "mul", "truediv", "div", "floordiv", "mod", "pow", "and", "or", "xor")
_OPERATORS_WITH_SIDES = (*_OPERATORS, "lshift", "rshift")
_FILLS = {"new_ones": 1, "new_zeros": 0, "ones_like": 1, "zeros_like": 0}
_CASTS = ("to", "astype", "type_as")


class Untraceable(Error, AttributeError):
    """Also an AttributeError, so that hasattr() works on a stand-in."""


def _refuse(operation: str, advice: str = "") -> NoReturn:
    raise Untraceable(f"cannot trace {operation}{advice and ': '}{advice}", "unsupported")


def kind_of_dtype(dtype: Any) -> str:
    name = str(dtype)
    if "bool" in name:
        return "bool"
    if "int" in name:
        return "int"
    if "float" not in name:
        _refuse(f"the type {name}")
    return "float"


@constant
def _kind_of_last(steps: tuple[Step, ...]) -> str:
    return _scalars.kind_of_last(steps)


class Trace:
    """Steps name earlier steps by their place. Tables and numbers are in the order of theirs."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.tables: list[Any] = []
        self.numbers: list[int | float] = []
        self._table_places: list[int] = []

    def add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def table(self, array: Any) -> int:
        for known, place in zip(self.tables, self._table_places, strict=True):
            if known is array:
                return place
        shape, dtype = framework_of("a captured tensor", array).describe(array)
        kind = "half" if dtype in ("float16", "bfloat16") else kind_of_dtype(dtype)
        self.tables.append(array)
        self._table_places.append(self.add(("table", kind, max(len(shape), 1))))
        return self._table_places[-1]

    def number(self, value: Any, literal: bool) -> int:
        if isinstance(value, bool):
            return self.add(("literal", "bool", 1 if value else 0))
        if is_integer(value) and -(2**31) <= value < 2**31:
            kind = "int"
        elif not -_LARGEST_F32 <= value <= _LARGEST_F32:
            special = "inf" if value > 0 else "-inf" if value < 0 else "nan"
            return self.add(("literal", "float", special))
        else:
            kind = "long" if isinstance(value, int) else "float"
        if value == 0:
            return self.add(("literal", kind, 0))
        literal = literal and 0 < value <= _LARGEST_LITERAL and (kind == "int" or value % 1 == 0)
        if (
            literal
            or not -_LARGEST_PASSED < value < _LARGEST_PASSED
            or len(self.numbers) >= _MOST_NUMBERS
        ):
            return self.add(("literal", kind, value if kind == "float" else operator.index(value)))
        self.numbers.append(float(value) if kind == "long" else value)
        return self.add(("number", kind, 1 if value > 0 else -1))

    def operand(self, operation: str, value: Any) -> int:
        if isinstance(value, Scalar):
            if value.trace is not self:
                _refuse(operation, "an operand is left over from another traced function")
            return value.place
        if is_integer(value) or isinstance(value, float):
            return self.number(value, operation in _LITERAL_OPERATIONS)
        if isinstance(value, Table):
            _refuse(operation, _INDEX_ALL)
        if not is_array(value):
            if hasattr(value, "dtype") and hasattr(value, "item"):  # A scalar of NumPy.
                return self.operand(operation, value.item())
            _refuse(operation, f"got a {type(value).__name__}, not a number or a tensor")
        shape = framework_of(operation, value).describe(value)[0]
        if any(size != 1 for size in shape):
            _refuse(operation, f"a tensor of shape {list(shape)} is no scalar; index every axis")
        table, zero = self.table(value), self.number(0, True)
        return self.add(("read", table, *[zero] * max(len(shape), 1)))


class _StandIn:
    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        import torch

        if function is torch.Tensor.where:
            return record("where", (args[1], args[0], *args[2:]), kwargs or {})
        return record(function.__name__, tuple(args), kwargs or {})

    def __array_ufunc__(self, function: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return record(function.__name__ if method == "__call__" else method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return record(function.__name__, args, kwargs)


class Scalar(_StandIn):
    """Stands in for a tensor of rank 0. Its operators and methods are added below."""

    shape = ()
    ndim = 0
    device = "cpu"

    def __init__(self, trace: Trace, place: int) -> None:
        self.trace = trace
        self.place = place

    @property
    def dtype(self) -> Any:
        import torch

        kind = _kind_of_last(tuple(self.trace.steps[: self.place + 1]))
        return torch.bool if kind == "bool" else torch.int32 if kind == "int" else torch.float32

    def __getattr__(self, name: str) -> NoReturn:
        _refuse(f"'{name}'", "it is not among the scalar operations")

    def __bool__(self) -> NoReturn:
        _refuse(
            "a branch ('if', 'and', 'or', 'not', 'a < b < c', min or max) on an index or a score",
            "use &, |, ~, torch.where, torch.minimum or torch.maximum",
        )

    def __hash__(self) -> NoReturn:
        _refuse("a look-up in a set or a dict", "compare with == and |, or index a tensor")

    def __float__(self) -> NoReturn:
        _refuse("float(), or a function of the math module", "use that of torch")

    def __index__(self) -> NoReturn:
        _refuse(
            "int(), or an index into a list or a NumPy array",
            "index a torch.Tensor, or wrap the array in sparse_attn.patterns.table()",
        )

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        self.__index__()


class Rows:
    """What is left of a captured array that has axes to index. Python's defaults would make it
    true, unequal to all else, and endless."""

    def __len__(self) -> int:
        raise NotImplementedError

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Any]:
        return iter([self[place] for place in range(len(self))])

    def __bool__(self) -> NoReturn:
        _refuse("a branch", _INDEX_ALL)

    def __eq__(self, other: object) -> NoReturn:
        _refuse("eq", _INDEX_ALL)

    def __ne__(self, other: object) -> NoReturn:
        _refuse("ne", _INDEX_ALL)

    def __hash__(self) -> NoReturn:
        _refuse("a look-up in a set or a dict", _INDEX_ALL)

    def __getattr__(self, name: str) -> NoReturn:
        _refuse(f"'{name}'", _INDEX_ALL)


class Table(Rows, _StandIn):
    """A captured array, with an index or None for each axis."""

    def __init__(self, array: Any, indices: list[Any] | None = None) -> None:
        self.array = array
        if indices is None:
            indices = [None] * len(framework_of("array", array).describe(array)[0])
        self.indices = indices

    def __len__(self) -> int:
        shape = framework_of("array", self.array).describe(self.array)[0]
        free = [axis for axis in range(len(shape)) if self.indices[axis] is None]
        return shape[free[0]]

    def __getitem__(self, key: Any) -> Any:
        key = key if isinstance(key, tuple) else (key,)
        indices = list(self.indices)
        free = [axis for axis in range(len(indices)) if indices[axis] is None]
        spare = len(free) - len([item for item in key if item is not Ellipsis])
        if spare < 0:
            _refuse("indexing", f"{len(key)} indices are too many for {len(free)} axes")
        for item in key:
            if item is Ellipsis:
                free, spare = free[spare:], 0
                continue
            if isinstance(item, slice) and item.start is item.stop is item.step is None:
                item = None
            elif item is None or isinstance(item, slice):
                _refuse("a slice or a new axis beside a traced index", "take it outside")
            indices[free[0]] = item
            free = free[1:]
        if any(index is None for index in indices):
            return Table(self.array, indices)
        traced = [index for index in indices if isinstance(index, Scalar)]
        if not traced:
            return self.array[tuple(indices)]
        trace = traced[0].trace
        places = [trace.operand("indexing", index) for index in indices]
        return Scalar(trace, trace.add(("read", trace.table(self.array), *places)))


def _is_device(value: Any) -> bool:
    return isinstance(value, str | int) or type(value).__name__ == "device"


def _convert(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Casts and fills. Devices mean nothing here, and all widths of a kind are one."""
    like, dtype = args[0], kwargs.get("dtype")
    if name in _CASTS:
        for arg in (*args[1:], *[kwargs[key] for key in ("other", "tensor") if key in kwargs]):
            if isinstance(arg, Scalar) or is_array(arg):
                dtype = arg.dtype
            elif name == "astype" or not _is_device(arg):
                dtype = arg
        return like if dtype is None else record(kind_of_dtype(dtype), (like,), {})
    fill = _FILLS[name] if name in _FILLS else kwargs.get("fill_value", args[-1])
    if not isinstance(like, Scalar) or not isinstance(fill, int | float):
        _refuse(f"'{name}' of a captured tensor")
    filled = Scalar(like.trace, like.trace.number(fill, True))
    return record(kind_of_dtype(like.dtype if dtype is None else dtype), (filled,), {})


def record(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Records a function or method of PyTorch or NumPy, or an operator."""
    if name.startswith("__"):
        name = name[2:-2]
        if name == "getitem":
            return Table(args[0])[args[1]]
        if name == "bool":  # torch.compile sends `not x` here, and would not negate the result.
            args[0].__bool__()
        if name[0] == "r" and name[1:] in _OPERATORS_WITH_SIDES:
            name, args = name[1:], (args[1], args[0])
        elif name[0] == "i" and name[1:] in _OPERATORS_WITH_SIDES:
            name = name[1:]
    elif name.startswith("special_"):
        name = name[8:]
    if name in _CASTS or name in _FILLS or name in ("full_like", "new_full"):
        return _convert(name, args, kwargs)
    operation = _ALIASES.get(name, name)
    if operation not in _scalars.OPERANDS:
        _refuse(f"'{name}'", "it is not among the scalar operations")
    names = _scalars.OPERANDS[operation]
    values = [*args, *[None] * (len(names) - len(args))]
    rounding = None
    for keyword, value in kwargs.items():
        if keyword in names:
            values[names.index(keyword)] = value
        elif keyword in ("min", "max") and name == f"clamp_{keyword}":
            values[1] = value
        elif keyword == "rounding_mode" and operation == "div":
            rounding = value
        elif keyword != "inplace" or value:
            _refuse(f"'{name}' with '{keyword}'")
    if operation == "clamp" and len(values) == 3:
        result = values[0] if values[1] is None else record("maximum", (values[0], values[1]), {})
        return result if values[2] is None else record("minimum", (result, values[2]), {})
    if len(values) != len(names) or any(value is None for value in values):
        _refuse(f"'{name}'", f"it takes {', '.join(names)}")
    if rounding not in (None, "floor", "trunc"):
        _refuse(f"'{name}'", "'rounding_mode' must be 'floor' or 'trunc'")
    if rounding is not None:
        operation = "floor_divide" if rounding == "floor" else "trunc_divide"
    traced = [value for value in values if isinstance(value, Scalar)]
    if not traced:
        _refuse(f"'{name}'", _INDEX_ALL)
    trace = traced[0].trace
    places = [trace.operand(operation, value) for value in values]
    return Scalar(trace, trace.add((operation, *places)))


def _method(name: str) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return record(name, args, kwargs)

    return method


def _operator(name: str, reflected: bool = False) -> Callable[..., Any]:
    """As _method, with no arguments to sort: tracing is part of each call of flex_attention."""
    operation = _ALIASES.get(name, name)

    def method(self: Scalar, other: Any) -> Scalar:
        trace = self.trace
        place = trace.operand(operation, other)
        step = (operation, place, self.place) if reflected else (operation, self.place, place)
        return Scalar(trace, trace.add(step))

    return method


def _add_methods() -> None:
    for name in (*_scalars.OPERANDS, *_ALIASES, *_CASTS, "new_ones", "new_zeros", "new_full"):
        setattr(Scalar, name, _method(name))
    for name in _OPERATORS_WITH_SIDES:
        setattr(Scalar, f"__{name}__", _operator(name))
        setattr(Scalar, f"__r{name}__", _operator(name, reflected=True))
    for name in "eq", "ne", "lt", "le", "gt", "ge":
        setattr(Scalar, f"__{name}__", _operator(name))
    for name in "neg", "pos", "abs", "invert":
        setattr(Scalar, f"__{name}__", _method(name))
    Scalar.where = lambda self, condition, other: record(  # type: ignore[attr-defined]
        "where", (condition, self, other), {}
    )


_add_methods()


def trace(name: str, function: Any, arguments: tuple[str, ...]) -> Trace:
    """Calls the function on these arguments of _scalars. The last step is its result."""
    if not callable(function):
        raise Error(f"'{name}' must be a function, got {type(function).__name__}")
    recorded = Trace()
    stand_ins = [Scalar(recorded, recorded.add(("argument", each))) for each in arguments]
    if is_compiling():
        import sparse_attn._tracing_tensors as on_tensors

        result = on_tensors.call(function, stand_ins)
    else:
        try:
            result = function(*stand_ins)
        except TypeError as error:
            raise Error(f"cannot trace '{name}' on {len(arguments)} arguments: {error}") from error
    recorded.add(("pos", recorded.operand(f"the result of '{name}'", result)))
    return recorded
