"""With `deterministic`, bits depend neither on the run nor on other queries."""

import pytest
import torch

import problems
from benchmarks import gradients, layers
from benchmarks.reference import Problem
from problems import usual
from training import check, layer, train, upstream_of

MASKS = ["causal", "sliding_window", "documents", "block_sparse", "dilated_global_bias"]
LISTS = ["sparse_gqa", "sparse_mla"]
#: The inputs with a row for each query, and the inputs that no sequence owns.
QUERY_SIDE = gradients.QUERY_SIDE | {"indices", "index_q", "index_weights"}
TABLES = ("bias", "sinks", "norm", "cos", "sin")


def results(problem, upstream):
    outputs, found = train(problem, upstream, deterministic=True)
    return outputs | {f"d_{name}": gradient for name, gradient in found.items()}


def assert_same_bits(found, wanted):
    __tracebackhide__ = True
    for name in wanted:
        assert torch.equal(found[name], wanted[name]), name


def any_problem(program, B, S, N):
    if program in layers.LAYERS:
        return layer(program, "bf16", B, S, N)
    return usual(program, B=B, S=S, N=N)


@pytest.mark.parametrize("dtype", [pytest.param("bf16", marks=pytest.mark.sanitize), "f32"])
@pytest.mark.parametrize("program", MASKS + LISTS)
def test_gradients_are_right(program, dtype):
    check(usual(program, dtype=dtype), deterministic=True)


@pytest.mark.parametrize("program", [*MASKS, *LISTS, "attention_sinks", "deepseek_v4_csa", "nsa"])
def test_a_hundred_runs(program):
    problem = any_problem(program, 2, 1101, 2300)
    upstream = upstream_of(problem)
    first = results(problem, upstream)
    for _ in range(99 if problems.DEVICE == "cuda" else 1):
        assert_same_bits(results(problem, upstream), first)


def of_queries(found, batch, rows):
    names = found.keys() & {"out", "lse", "indices", *(f"d_{name}" for name in QUERY_SIDE)}
    return {name: found[name][batch, rows] for name in names}


def cut(problem, upstream, batch, rows, keys):
    """The same queries with fewer others, or in a smaller batch."""
    inputs = {
        name: x if name.endswith(TABLES) else x[batch, rows if name in QUERY_SIDE else keys]
        for name, x in problem.inputs.items()
    }
    rest = {name: d[batch, rows] for name, d in upstream.items()}
    return Problem(problem.program, inputs, problem.parameters), rest


@pytest.mark.parametrize("program", ["causal", "sliding_window", *LISTS, "glm5_next", "qwen4_exp"])
def test_one_query_in_batches(program):
    most = 128 if problems.DEVICE == "cuda" else 3
    problem, everything = any_problem(program, most, 1, 2503), slice(None)
    upstream = upstream_of(problem)
    wanted = of_queries(results(problem, upstream), 0, everything)
    for size in 1, 2, 33:
        found = results(*cut(problem, upstream, slice(size), everything, everything))
        assert_same_bits(of_queries(found, 0, everything), wanted)


@pytest.mark.parametrize(
    "program", ["causal", "sliding_window", "documents", "dilated_global_bias", *layers.LAYERS]
)
def test_queries_without_the_others_and_without_later_tokens(program):
    problem = any_problem(program, 1, 333, 2503)
    upstream, queries = upstream_of(problem), problem.inputs["q"].shape[1]
    whole = results(problem, upstream)
    for rows in slice(0, queries // 3), slice(11, 12), slice(queries // 2, queries - 1):
        keys = slice(problem.first_position + rows.stop)
        found = results(*cut(problem, upstream, slice(1), rows, keys))
        assert_same_bits(of_queries(found, 0, slice(None)), of_queries(whole, 0, rows))
