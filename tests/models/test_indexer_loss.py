"""The indexers' losses and the gradients of scores, against PyTorch in f64."""

import runpy
from dataclasses import replace

import pytest
import torch

import indexer_loss as losses
from backends import load
from benchmarks import models, reference

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
STAGES = [
    ("deepseek_v32", "loss"),
    ("deepseek_v32", "warmup"),
    ("glm5_next", "loss"),
    ("glm5_next", "warmup"),
    ("qwen4_exp", "loss"),
]


def make(backend, model, stage, dtype, small, real, **given):
    """`small` and `real` are B, S and N. Gives the problem and a gradient for its loss."""
    draw = models.Draw(*backend.pick(small, real), backend.device, dtype)
    problem = getattr(models, model)(draw, **backend.pick(models.SMALL[model], {}) | given)
    return losses.stage(problem, stage), draw.table(draw.B, draw.S)


@pytest.mark.parametrize(("model", "stage"), STAGES)
def test_bf16(backend, model, stage):
    """On a GPU, DeepSeek's take several chunks of queries."""
    losses.check(backend, *make(backend, model, stage, BF16, (2, 11, 131), (2, 4501, 9011)))


@pytest.mark.parametrize(("model", "stage"), STAGES)
def test_rows_with_few_keys_or_none(backend, model, stage):
    problem, upstream = make(backend, model, stage, BF16, (1, 24, 19), (1, 2508, 2503))
    loss, found = losses.check(backend, problem, upstream)
    # Five queries have no key, and then come those with no pool or with just one entry.
    certain = 5 + 2 * problem.parameters.get("pool", 1) - 1
    assert not loss[:, :certain].any()
    assert loss[:, certain:].gt(0).any()
    assert not found["index_q"][:, :certain].any()


@pytest.mark.parametrize(
    ("model", "stage", "dtype", "fp8"),
    [
        ("deepseek_v32", "loss", F16, 1),
        ("deepseek_v32", "warmup", BF16, 1),
        ("glm5_next", "loss", BF16, 1),
        ("glm5_next", "warmup", F16, 0),
        ("deepseek_v32", "loss", F32, 0),
        ("glm5_next", "warmup", F32, 0),
    ],
)
def test_types(backend, model, stage, dtype, fp8):
    sizes = (1, 9, 131), (1, 301, 4099)
    losses.check(backend, *make(backend, model, stage, dtype, *sizes, index_fp8=fp8))


@pytest.mark.sanitize
@pytest.mark.cuda_only
@pytest.mark.parametrize(("model", "stage"), STAGES)
def test_a_few_queries(backend, model, stage):
    losses.check(backend, *make(backend, model, stage, BF16, None, (2, 5, 2503)))


@pytest.mark.sanitize
def test_keys_that_no_list_names(backend):
    problem, upstream = make(backend, "deepseek_v32", "loss", BF16, (1, 3, 131), (1, 3, 20_011))
    named = torch.isin(torch.arange(problem.keys.shape[1]), problem.inputs["indices"])
    assert not named.all()
    holed = {n: problem.inputs[n].where(named[:, None], torch.nan) for n in ("kv", "index_k")}
    loss, found = losses.run(backend, replace(problem, inputs=problem.inputs | holed), upstream)
    right_loss, right = losses.expected(problem, upstream)
    assert reference.relative_error(loss, right_loss) <= reference.TOLERANCE[BF16]
    for name, gradient in found.items():
        assert reference.relative_error(gradient, right[name]) <= 2 * reference.TOLERANCE[BF16]
    assert not found["index_k"][:, ~named].any()


@pytest.mark.parametrize(("dtype", "fp8"), [(BF16, 0), (F16, 1), (F32, 0)])
def test_returned_scores(backend, dtype, fp8):
    draw = models.Draw(*backend.pick((2, 21, 131), (2, 1101, 4099)), backend.device, dtype)
    problem = models.index_scores(draw, **backend.pick({"Hi": 6, "Di": 40}, {}), index_fp8=fp8)
    upstream = draw.table(draw.B, draw.S, draw.N)
    losses.check(backend, problem, upstream, "scores", lambda p, x, _: losses.index_scores(p, x))


@pytest.mark.parametrize(("model", "stage"), STAGES)
def test_finite_differences(backend, model, stage):
    if backend.name != "cpu":
        pytest.skip("tests the interpreter, which the others are compared with")
    problem, upstream = make(backend, model, stage, F32, (1, 5, 70), None)
    _, found = losses.run(backend, problem, upstream)
    for name, gradient in found.items():
        # A step along the gradient is far above the rounding of the loss, and crosses few kinks.
        step = gradient / gradient.norm() * 2e-3
        ends = [problem.inputs | {name: problem.inputs[name] + d} for d in (step, -step)]
        high, low = (load(problem.source)(**x, **problem.parameters).loss.double() for x in ends)
        slope = float(((high - low) * upstream).sum()) / 4e-3
        assert slope == pytest.approx(float(gradient.norm()), rel=1e-2), name


def test_it_trains_the_indexer_alone(backend):
    if backend.name == "simulator":
        pytest.skip("has no autograd")
    model = models.glm5_next(models.Draw(1, 5, 70, backend.device), **models.SMALL["glm5_next"])
    with torch.enable_grad():
        model = model.with_inputs(lambda x: x.detach().requires_grad_())
        problem = losses.stage(model, "loss")
        load(problem.source)(**problem.inputs, **problem.parameters).loss.mean().backward()
    reached = [name for name, x in model.inputs.items() if x.grad is not None and x.grad.any()]
    assert reached == losses.trained(model)


@pytest.mark.cuda_only
@pytest.mark.parametrize(("model", "stage"), STAGES[:4])
def test_same_bits(backend, model, stage):
    problem, upstream = make(backend, model, stage, BF16, None, (1, 300, 4099))
    runs = (losses.run(backend, problem, upstream, deterministic=True) for _ in range(100))
    first_loss, first = next(runs)
    for name, right in losses.expected(problem, upstream)[1].items():
        assert reference.relative_error(first[name], right) <= 2 * reference.TOLERANCE[BF16]
    for loss, found in runs:
        assert torch.equal(loss, first_loss)
        assert all(torch.equal(found[name], first[name]) for name in first)


@pytest.mark.parametrize(("model", "stage"), STAGES[:4])
def test_an_indexer_learns(backend, model, stage):
    """From each stage alone."""
    if backend.name == "simulator":
        pytest.skip("takes too many steps for the simulator")
    example = runpy.run_path(str(reference.EXAMPLES / "train_indexer.py"))
    with torch.enable_grad():
        untrained, trained = example["train"](model, backend.device, {stage: 40})
    assert untrained < 0.33
    assert trained > 0.45
