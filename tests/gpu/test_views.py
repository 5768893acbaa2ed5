"""Views in CUDA graphs, with strides, and at lengths that fill the GPU."""

import math

import pytest
import torch

import sparse_attn
from problems import compare, inside, integers, load, make, normal

cuda_only = pytest.mark.cuda_only


def counting_cache(requests):
    """Every request has the same 256 slots, and value j is j + 1."""
    v = integers(range(1, 257)).bfloat16().reshape(16, 16, 1, 1).expand(16, 16, 1, 64).contiguous()
    return {
        "q": v.new_zeros(requests, 1, 1, 64),
        "k": torch.zeros_like(v),
        "v": v,
        "page_table": integers([range(16)] * requests),
        "key_lengths": integers([4] * requests),
    }


def captured(program, inputs):
    program(**inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = program(**inputs)
    return graph, outputs


@cuda_only
def test_graph_reads_lengths_on_the_device():
    inputs = counting_cache(8)
    graph, outputs = captured(load("causal").with_views("keys=paged"), inputs)
    before = sparse_attn.counters()
    for lengths in ([200] * 8, [4, 0, 200, 0, 256, 0, 1, 17]):
        inputs["key_lengths"].copy_(integers(lengths))
        graph.replay()
        expected = torch.tensor([(n + 1) / 2 if n else 0 for n in lengths]).bfloat16()
        assert torch.equal(outputs.out.cpu(), expected.reshape(8, 1, 1, 1).expand(8, 1, 1, 64))
    assert sparse_attn.counters() == before


@cuda_only
def test_graph_reads_offsets_on_the_device():
    inputs = counting_cache(3) | {"query_offsets": integers([0, 1, 2, 3])}
    inputs["q"] = inputs["q"].new_zeros(6, 1, 64)
    graph, outputs = captured(load("causal").with_views("queries=ragged,keys=paged"), inputs)
    inputs["query_offsets"].copy_(integers([0, 4, 4, 5]))
    inputs["key_lengths"].copy_(integers([10, 7, 199]))
    graph.replay()
    assert outputs.out[:, 0, 0].tolist() == [4, 4.5, 5, 5.5, 100, 0]


def requests(program, **sizes):
    lengths = [(2100, 2100), (1, 4500), (0, 3), (777, 1301), (129, 64), (1500, 5000)]
    return [make(program, B=1, S=S, N=N, H=8, G=2, **sizes) for S, N in lengths]


def lengths_of(problems, name):
    return [problem.inputs[name].shape[1] for problem in problems]


def offsets_of(problems, name):
    return integers([0, *lengths_of(problems, name)]).cumsum(0).int()


def compare_each(outputs, problems):
    counts = lengths_of(problems, "q")
    for problem, *parts in zip(problems, *(x.split(counts) for x in outputs), strict=True):
        if parts[0].numel():
            compare(type(outputs)(*(part[None] for part in parts)), problem)


@pytest.mark.parametrize("program", ["causal", "sliding_window", "documents", "sparse_gqa"])
@pytest.mark.parametrize("D", [128, 256])
def test_ragged_slices(program, D):
    """The tensors lie among NaN."""
    problems = requests(program, D=D)
    inputs = {}
    for name in problems[0].inputs:
        packed = torch.cat([problem.inputs[name][0] for problem in problems])
        inputs[name] = inside(packed, [3, 1], math.nan)[0] if packed.dim() == 3 else packed
    outputs = load(program).with_views("queries=ragged,keys=ragged")(
        **inputs,
        **problems[0].parameters,
        query_offsets=offsets_of(problems, "q"),
        key_offsets=offsets_of(problems, "k"),
    )
    compare_each(outputs, problems)


@pytest.mark.parametrize("program", ["causal", "sliding_window", "sparse_gqa"])
@pytest.mark.parametrize("page", [1, 8, 48, 256])
def test_paged_with_heads_first(program, page):
    problems = requests(program)
    width = math.ceil(max(lengths_of(problems, "k")) / page)
    table = integers(torch.randperm(len(problems) * width).reshape(-1, width).tolist())
    inputs = {"page_table": table, "key_lengths": integers(lengths_of(problems, "k"))}
    for name in problems[0].inputs:
        parts = [problem.inputs[name][0] for problem in problems]
        if name not in ("k", "v"):
            inputs[name] = torch.cat(parts)
            continue
        cache = normal(table.numel(), 2, page, 128).fill_(math.nan).transpose(1, 2)
        for row, part in zip(table, parts, strict=True):
            positions = torch.arange(len(part), device=part.device)
            cache[row[positions // page].long(), positions % page] = part
        inputs[name] = cache
    outputs = load(program).with_views("queries=ragged,keys=paged")(
        **inputs, **problems[0].parameters, query_offsets=offsets_of(problems, "q")
    )
    compare_each(outputs, problems)
