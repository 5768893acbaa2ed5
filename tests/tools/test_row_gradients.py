"""The kernels of the row-wise gradients, of recalled selections and of ordered lists."""

import re

import numpy as np
import pytest
import tensor_files
from command_line import Backend


@pytest.fixture(params=["sm_90a", "cuda"])
def hopper(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSE_ATTN_SIM_TIMING", "random")
    return Backend(request.param, tmp_path)


def write_program(backend, statements, sizes):
    """An input is declared where it is first used, as %name:type[shape].

    Each %y... is returned and gets a gradient; %ignored is returned and gets none.
    """
    body = "\n".join(statements)
    declaration = r"(%\w+):(\w+\[.*?\])"
    inputs = dict(re.findall(declaration, body))
    outputs = list(dict.fromkeys(re.findall(r"%(y\w*|ignored)", body)))
    path = backend.folder / "program.mlir"
    dims = ", ".join(f"{name} = {size}" for name, size in sizes.items())
    plain = re.sub(declaration, r"\1", body)
    path.write_text(
        f"""sparse_attn.program @test version 1 dims({dims})
                inputs({", ".join(f"{name}: {kind}" for name, kind in inputs.items())}) {{
              {plain}
              return {", ".join(f"{name} = %{name}" for name in outputs)}
            }}"""
    )
    return [
        path,
        "--backward",
        "--upstream",
        ",".join(n for n in outputs if n != "ignored"),
        "--check",
    ]


def check(backend, statements, *options, **sizes):
    """Returns the inputs whose gradients are right, and the titles of the backward kernels."""
    text = backend.call(*write_program(backend, statements, sizes), *options).stdout
    titles = re.search(r"^backward kernels: (.*)$", text, re.MULTILINE)[1]
    return set(re.findall(r"^check d_(\w+).*: ok$", text, re.MULTILINE)), titles.split("; ")


@pytest.mark.parametrize(("dtype", "D"), [("bf16", 72), ("f32", 5)])
def test_pools_of_keys(hopper, dtype, D):
    statements = [
        "%y0 = pool mean %a:float[B, N, G, D] stride(4)",
        "%y1 = pool mean %b:float[B, N, D] stride(3) window(8)",
        "%y2 = pool max %c:float[B, N, G, D] stride(5) window(70)",
        """%y3 = pool softmax %d:float[B, N, G, 2 * D] gate(%e:float[B, N, G, 2 * D])
               bias(%f:f32[4, 2 * D]) stride(4) window(8) split""",
        """%y4 = pool softmax %g:float[B, N, D] gate(%h:float[B, N, D]) bias(%i:float[37, D])
               stride(16) window(37)""",
        "%y5 = pool max %j:float[B, N, 3 * D] stride(2) window(6) split",
    ]
    right, _ = check(hopper, statements, "--dtype", dtype, B=2, N=83, G=3, D=D)
    assert right == set("abcdefghij")


def test_pools_of_scores(hopper):
    statements = [
        "%y0 = pool mean %a:f32[S, N] stride(4) window(6)",
        "%y1 = pool max %b:f32[B, S, N] stride(3) window(7)",
        "%y2 = pool max %c:f32[B, S, X, N] stride(128)",
    ]
    assert check(hopper, statements, B=2, S=3, X=2, N=301)[0] == set("abc")


@pytest.mark.parametrize(("dtype", "D"), [("f16", 200), ("f32", 33)])
def test_norms_gates_merges_and_sums(hopper, dtype, D):
    statements = [
        "%y0 = rms_norm %a:float[B, S, H, D] weight(1 + %b:f32[D]) eps(1.0e-6)",
        "%y1 = rms_norm %c:float[B, S, D] weight(%d:float[D]) eps(0)",
        "%y2 = rms_norm %a eps(0.5)",
        """%y3 = gate (%a, %e:f32[B, S, H]), (%f:float[B, S, H, D], %g:float[B, S, H, D])""",
        "%y4 = gate (%f, %h:f32[B, S, H, D])",
        "%y5, %y6 = merge (%a, %e), (%f, %i:f32[B, S, H])",
    ]
    right, titles = check(hopper, statements, "--dtype", dtype, B=2, S=19, H=3, D=D)
    assert right == set("abcdefghi")
    assert "sum" in titles


@pytest.mark.parametrize(("B", "N"), [(1, 70_001), (700, 3), (0, 5), (2, 0)])
def test_sums_over_many_rows_and_none(hopper, B, N):
    statements = [
        "%y0 = rms_norm %a:float[B, N, D] weight(%b:f32[D]) eps(1.0e-6)",
        "%y1 = pool softmax %a gate(%c:float[B, N, D]) bias(%d:f32[2, D]) stride(2)",
    ]
    options = "--dtype", "f32", "--gradients", "b,d"
    assert check(hopper, statements, *options, B=B, N=N, D=8)[0] == set("bd")


def test_sinks_and_an_input_that_nothing_reaches(hopper):
    statements = [
        "%recent = window(3)",
        """%y, %y_lse = attend %q:float[B, S, H, D], %kv:float[B, N, D], %kv over(%recent)
               sinks(%sinks:f32[H])""",
        "%ignored = pool mean %other:f32[S, N] stride(2)",
    ]
    right, titles = check(
        hopper, statements, "--gradients", "sinks,other", B=2, S=21, N=15, H=40, D=16
    )
    assert right == {"sinks", "other"}
    assert "zeros" in titles


@pytest.mark.parametrize("queries", [5, 130], ids=["gathered", "masked"])
def test_recalled_selection(hopper, queries):
    statements = [
        "%past = causal",
        "%best = top_k %scores:f32[B, S, N] k(40) among(%past)",
        "%y, %lse = attend %q:float[B, S, H, D], %kv:float[B, N, D], %kv over(%best)",
    ]
    right, titles = check(hopper, statements, "--gradients", "q", B=2, S=queries, N=141, H=2, D=32)
    assert right == {"q"}
    assert "recall" in titles


def test_ordered_lists_keep_counts_and_repeats(hopper):
    """Keys from all ranges and past them; rows from empty to several batches of slots."""
    statements = [
        "%keys = indices %list:i32[B, S, K] counts(%counts:i32[B, S])",
        "%y, %lse = attend %q:float[B, S, H, D], %kv:float[B, N, D], %kv over(%keys)",
    ]
    S, N, K = 6, 33_500, 301
    random = np.random.default_rng(0)
    lists = random.integers(-3000, N + 3000, (1, S, K), dtype=np.int32)
    lists[0, :, 100:120] = lists[0, :, :20]
    lists[0, 0, :2] = -(2**31), 2**31 - 1
    inputs = {
        "list": lists,
        "counts": np.array([[K, 2**31 - 1, 0, -5, 1, 257]], np.int32),
        "q": random.standard_normal((1, S, 2, 16)),
        "kv": random.standard_normal((1, N, 16)),
        "d_y": random.standard_normal((1, S, 2, 16)),
    }
    source = hopper.folder / "in.safetensors"
    source.write_bytes(tensor_files.join(*tensor_files.pack(inputs)))
    right, titles = check(hopper, statements, "--inputs", source, B=1, S=S, N=N, K=K, H=2, D=16)
    assert right == {"q", "kv"}
    assert "order lists" in titles
