"""The usual call is made in C++ in one step. Every other must still reach the Python side."""

import contextlib
import functools

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import sparse_attn
from sparse_attn import _torch, builtin
from sparse_attn.patterns import window
from test_ops import CLOSE, dense_window, qkv


@pytest.fixture
def long_ways(monkeypatch):
    """Gains an entry for each call that the shortcut leaves."""
    taken = []

    def record(original, *arguments):
        taken.append(original)
        return original(*arguments)

    for name in ("launch", "call_op", "call_writing_op", "differentiate"):
        monkeypatch.setattr(_torch, name, functools.partial(record, getattr(_torch, name)))
    return taken


class Functions(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


class Dispatches(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.no_grad, torch.inference_mode])
def test_usual_calls_take_it(device, long_ways, mode):
    q, k, v = qkv(device, gradients="" if mode is contextlib.nullcontext else "qk")
    expected = dense_window(q.detach(), k.detach(), v, 5)
    with mode():
        results = [
            builtin.sliding_window(q, k, v, window=5),
            builtin.sliding_window(q, v=v, window=5.0, k=k, scale=None, deterministic=True),
            sparse_attn.attention(q, k, v, window(5), return_lse=True),
        ]
    assert not long_ways
    assert results[0]._fields == ("out", "lse")
    for result in results:
        assert_close(tuple(result), expected, **CLOSE)


@pytest.mark.parametrize(
    "unusual", ["functions", "dispatches", "subclass", "gradient", "output", "tensor as number"]
)
def test_other_calls_do_not(device, long_ways, unusual):
    q, k, v = qkv(device, gradients="v" if unusual == "gradient" else "")
    expected = dense_window(q, k, v.detach(), 5)[0]
    arguments = {"q": q, "k": k, "v": v, "window": 5} | {
        "subclass": {"v": v.as_subclass(Subclass)},
        "output": {"out": torch.empty_like(q)},
        "tensor as number": {"window": torch.tensor(5)},
    }.get(unusual, {})
    modes = {"functions": Functions, "dispatches": Dispatches}
    with modes.get(unusual, contextlib.nullcontext)():
        out = builtin.sliding_window(**arguments).out
    assert len(long_ways) == 1
    assert_close(out.detach().as_subclass(torch.Tensor), expected, **CLOSE)


@pytest.mark.parametrize(
    ("count", "keywords", "message"),
    [
        (2, {}, "input 'v' is missing"),
        (4, {}, "takes q, k, v by position"),
        (3, {"v": None}, "'v' is given both"),
        (3, {"windows": 5}, "no argument 'windows'"),
        (3, {"window": 2.5}, "'window' must be an integer"),
        (3, {"window": 10**400}, "'window' must be a number in the range"),
    ],
)
def test_mistakes_have_their_messages(device, count, keywords, message):
    q, k, v = qkv(device, gradients="")
    builtin.sliding_window(q, k, v)
    with pytest.raises(sparse_attn.Error, match=message):
        builtin.sliding_window(*(q, k, v, v)[:count], **keywords)
