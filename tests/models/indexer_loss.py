"""The indexers' losses as dense PyTorch in f64, and a way to run a program with its backward."""

import os
import subprocess
from pathlib import Path

import torch

import sparse_attn
from backends import BIN, load
from benchmarks import gradients, reference, rowwise
from benchmarks.reference import Problem

QUERY_SIDE = ("index_q", "index_weights")
QUERIES_AT_ONCE = 64


def trained(problem):
    return [name for name in problem.inputs if name.startswith("index_")]


def stage(model, name):
    """The problem of a model's `loss` or `warmup`. The first runs the model for its lists."""
    inputs = {n: x for n, x in model.inputs.items() if n not in ("v", "gate")}
    if name == "loss":
        outputs = load(model.program)(**model.inputs, **model.parameters)
        inputs |= {"lse": outputs.lse, "indices": outputs.indices}
    parameters = {n: x for n, x in model.parameters.items() if n not in ("budget", "value_dim")}
    return Problem(f"{model.program}_indexer_{name}", inputs, parameters)


def passing_through(x, rounding):
    return x + (rounding(x.detach()).double() - x.detach())


def own_keys(problem):
    """The pooled keys as the program rounds them, or None if it pools none.

    f32 and f64 now and then round a channel apart, and that moves a product across the ReLU's kink.
    """
    if "pool" not in problem.parameters:
        return None
    built_in = Path(__file__).parents[2] / "programs" / f"{problem.program}.mlir"
    text = (built_in if built_in.exists() else problem.source).read_text()
    last = "%rotated" if "%rotated" in text else "%pooled"
    program = sparse_attn.Program.from_text(text.replace("loss = %loss", f"keys = {last}"))
    keys = program(**problem.inputs, **problem.parameters).keys
    right = index_keys(problem, {name: problem.inputs[name].double() for name in trained(problem)})
    assert reference.relative_error(keys, right) <= reference.TOLERANCE[keys.dtype]
    return keys


def index_keys(problem, x):
    def rounded(y):
        return passing_through(y, lambda z: z.to(problem.inputs["index_k"].dtype))

    if "index_gate" in x:
        return rounded(rowwise.gated_pool(x["index_k"], x["index_gate"], x["index_bias"]))
    if "index_norm" not in x:
        return x["index_k"]
    r = problem.parameters["pool"]
    pools = rounded(rowwise.mean_pool(x["index_k"], r))
    pools = rounded(rowwise.rms_norm(pools, 1 + x["index_norm"], problem.parameters["eps"]))
    tables = (problem.inputs[name][::r][: pools.shape[1]] for name in ("cos", "sin"))
    return rounded(rowwise.rope(pools, *tables, interleaved=False))


def operands(problem, x):
    q, keys = x["index_q"], index_keys(problem, x)
    if x["own_keys"] is not None:
        keys = passing_through(keys, lambda _: x["own_keys"])
    if problem.parameters.get("index_fp8"):
        q, keys = (passing_through(y, rowwise.through_fp8) for y in (q, keys))
    return q, keys


def at_kinks(problem):
    """[B,S,Hi]: the heads with a product whose sign a sum in f32 might get wrong."""
    x = {name: problem.inputs[name].double() for name in trained(problem)}
    q, keys = operands(problem, x | {"own_keys": own_keys(problem)})
    q, keys = (torch.nn.functional.normalize(y, dim=-1) for y in (q, keys))
    cosines = (torch.einsum("brhd,bpd->brhp", part, keys) for part in q.split(QUERIES_AT_ONCE, 1))
    return torch.cat([(part.abs() < 2**-21).any(3) for part in cosines], 1)


def leave_kinks(problem):
    """Draws those heads anew. Either slope is right there, and they give other gradients."""
    q = problem.inputs["index_q"]
    for _ in range(20):
        if not (near := at_kinks(problem)).any():
            return
        q[near] = torch.randn_like(q[near])
    raise AssertionError("some heads stay at a kink")


def index_scores(problem, x):
    """[B,R,P]. `x` has only R queries."""
    active = torch.einsum("brhd,bpd->brhp", *operands(problem, x)).relu()
    return (active * x["index_weights"][..., None] if "index_weights" in x else active).sum(2)


def attention(problem, rows):
    """The tokens that the queries read, and their probabilities summed over heads: [B,R,N]."""
    q, keys = problem.inputs["q"][:, rows].double(), problem.keys.double()
    B, N, G, D = keys.shape
    if "indices" in problem.inputs:
        listed = problem.inputs["indices"][:, rows].long()
        read = torch.zeros(B, len(rows), N + 1, dtype=torch.bool)
        read = read.scatter(2, listed.where(listed >= 0, N), True)[..., :N]
    else:
        read = (torch.arange(N) <= rows[:, None] + problem.first_position).expand(B, -1, -1)
    logits = torch.einsum("brghd,bngd->brghn", q.unflatten(2, (G, -1)), keys).flatten(2, 3)
    logits = logits * problem.parameters.get("scale", D**-0.5)
    return read, logits.masked_fill(~read[:, :, None], -torch.inf).softmax(3).nan_to_num().sum(2)


def loss(problem, x, rows):
    r = problem.parameters.get("pool", 1)
    read, shares = (rowwise.runs(y.transpose(1, 2), r) for y in attention(problem, rows))
    chosen = read.bool().all(2).transpose(1, 2)
    mass = (shares.amax(2) if "index_norm" in x else shares.sum(2)).transpose(1, 2) * chosen
    p = (mass / mass.sum(2, keepdim=True)).nan_to_num()
    log_q = index_scores(problem, x).masked_fill(~chosen, -1e30).log_softmax(2)
    return (torch.xlogy(p, p) - p * log_q).sum(2)


def expected(problem, upstream, output=loss):
    """The output and the gradients, a few queries at a time."""
    leaves = {name: problem.inputs[name].double().requires_grad_() for name in trained(problem)}
    parts, keys = [], own_keys(problem)
    with torch.enable_grad():
        for rows in torch.arange(upstream.shape[1]).split(QUERIES_AT_ONCE):
            own = {n: x[:, rows] if n in QUERY_SIDE else x for n, x in leaves.items()}
            part = output(problem, own | {"own_keys": keys}, rows)
            part.backward(upstream[:, rows].double())
            parts.append(part.detach())
    return torch.cat(parts, 1), {name: leaf.grad for name, leaf in leaves.items()}


def run(backend, problem, upstream, output="loss", **options):
    """The output and the gradients."""
    if backend.name == "simulator":
        return simulate(backend.folder, problem, upstream, output)
    leaves = {name: problem.inputs[name].detach().requires_grad_() for name in trained(problem)}
    with torch.enable_grad():
        result = load(problem.source)(**problem.inputs | leaves, **problem.parameters, **options)[0]
    return result.detach(), gradients.by_autograd([result], [upstream], leaves)


def simulate(folder, problem, upstream, output):
    from safetensors.torch import load_file, save_file

    source, target = folder / "in.safetensors", folder / "out.safetensors"
    given = problem.inputs | {f"d_{output}": upstream}
    save_file({name: x.contiguous().clone() for name, x in given.items()}, source)
    command = [BIN / "sparse-attn-sim", problem.source, "--backward"]
    command += ["--inputs", source, "--outputs", target]
    command += [f"--param={name}={value}" for name, value in problem.parameters.items()]
    environment = {"SPARSE_ATTN_SIM_TIMING": "random", **os.environ}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    found = {name: x.clone() for name, x in load_file(target).items()}
    return found.pop(output), {name.removeprefix("d_"): x for name, x in found.items()}


def check(backend, problem, upstream, output="loss", definition=loss):
    leave_kinks(problem)
    value, found = run(backend, problem, upstream, output)
    right_value, right = expected(problem, upstream, definition)
    limit = reference.TOLERANCE[problem.inputs["index_q"].dtype]
    assert reference.relative_error(value, right_value) <= limit
    assert found.keys() == right.keys()
    for name, gradient in found.items():
        gradients.compare(name, gradient, right[name], 2 * limit)
    return value, found
