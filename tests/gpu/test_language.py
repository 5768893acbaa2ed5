"""Ops and combinations that no built-in program uses, against the cpu device and known answers."""

import pytest
import torch

import sparse_attn
from benchmarks import reference
from problems import integers, make

TEMPLATE = """
sparse_attn.program @test version 1 dims(B, S, N, H, G, D{dims})
    inputs(%q: float[B, S, H, D], %k: float[B, N, G, D], %v: float[B, N, G, D]{inputs}) {{
  {body}
  return out = %out, lse = %lse
}}"""
ATTEND = "\n%out, %lse = attend %q, %k, %v over(%keys)"
LISTS = {"dims": ", K", "inputs": ", %indices: i32[B, S, K]"}


def program(body, dims="", inputs=""):
    return sparse_attn.Program.from_text(TEMPLATE.format(body=body, dims=dims, inputs=inputs))


def counting(N, S=1):
    """Q = K = 0 and row j of V is j + 1, so an output is the mean of j + 1 over the keys seen."""
    q, k, v = make("causal", B=1, S=S, N=1, H=1, G=1, D=64).inputs.values()
    rows = torch.arange(1, N + 1).to(v).view(1, N, 1, 1).repeat(1, 1, 1, 64)
    return {"q": 0 * q, "k": k.new_zeros(rows.shape), "v": rows}


def assert_rows(outputs, means, keys):
    expected = torch.tensor(means).to(outputs.out).view(1, -1, 1, 1).expand_as(outputs.out)
    torch.testing.assert_close(outputs.out, expected, rtol=5e-3, atol=0)
    assert outputs.lse.flatten().exp().tolist() == pytest.approx(keys, rel=2e-2)


def comparison(predicate, constant):
    return f"""mask(%b, %h, %t, %s) {{
      %c = arith.constant {constant} : i32
      %visible = arith.cmpi {predicate}, %s, %c : i32
      yield %visible : i1
    }}"""


@pytest.mark.sanitize
def test_merge():
    merged = program(f"""
      %first = prefix(1)
      %rest = {comparison("sge", 1)}
      %a, %a_lse = attend %q, %k, %v over(%first)
      %b2, %b_lse = attend %q, %k, %v over(%rest)
      %out, %lse = merge (%a, %a_lse), (%b2, %b_lse)""")
    assert_rows(merged(**counting(4)), [2.5], [4])


def test_programs_that_differ_in_one_constant():
    for key in 2, 3:
        one_key = program(f"%keys = {comparison('eq', key)}" + ATTEND)
        assert_rows(one_key(**counting(8)), [key + 1], [1])


@pytest.mark.sanitize
def test_mask_from_a_table():
    masked = program(
        """%keys = mask(%b, %h, %t, %s) {
          %first = value(N - S) : i32
          %query = arith.subi %t, %first : i32
          %visible = read %table[%query, %s] : i1
          yield %visible : i1
        }"""
        + ATTEND,
        inputs=", %table: bool[S, N]",
    )
    table = integers([[0, 1, 0, 1], [0, 0, 0, 0]]).bool()
    assert_rows(masked(**counting(4, S=2), table=table), [3, 0], [2, 0])
    table = integers([[0] * 129 + [1]]).bool()
    assert_rows(masked(**counting(130), table=table), [130], [1])


def test_list_counts():
    counted = program(
        "%keys = indices %indices counts(%counts)" + ATTEND,
        dims=", K",
        inputs=", %indices: i32[B, S, K], %counts: i32[B, S]",
    )
    lists, counts = integers([[[1, 8, 2000000000, 5]] * 2]), integers([[3, 0]])
    assert_rows(counted(**counting(8, S=2), indices=lists, counts=counts), [2, 0], [1, 0])


@pytest.mark.parametrize(
    "pattern",
    [
        "%other = window(20)\n%keys = union %listed, %other",
        "%other = causal\n%keys = intersect %listed, %other",
    ],
    ids=["union", "intersect"],
)
@pytest.mark.cuda_only
def test_lists_combined_with_ranges(pattern):
    combined = program(f"%listed = indices %indices\n{pattern}{ATTEND}", **LISTS)
    problem = make("sparse_gqa", S=70, N=150, K=50, D=64)
    out, lse = combined(**problem.inputs)
    expected = combined(**problem.with_inputs(torch.Tensor.cpu).inputs)
    assert reference.relative_error(out.cpu(), expected.out.double()) <= 5e-3
    torch.testing.assert_close(lse.cpu(), expected.lse, rtol=0, atol=2e-2)
