"""Compares the interpreter's gradients with finite differences of its forward."""

import re

import numpy as np

STEP = 2.0**-7
# A central difference of the fourth order.
WEIGHTS = {-2: 1 / 12, -1: -8 / 12, 1: 8 / 12, 2: -1 / 12}
FUNCTIONS = {"ceildiv": lambda a, b: -(-a // b), "floordiv": lambda a, b: a // b}


def random_inputs(text, sizes, seed=0):
    """For the declarations in a program's text. A step changes each float exactly."""
    rng = np.random.default_rng(seed)
    inputs = {}
    for name, kind, axes in re.findall(r"%(\w+): (float|f32|i32|bool)\[(.*?)\]", text):
        shape = eval(f"({axes},)", FUNCTIONS | sizes)
        if kind == "bool":
            inputs[name] = rng.random(shape) < 0.6
        elif kind == "i32":
            inputs[name] = rng.integers(-1, 2 if "ids" in name else sizes["N"] + 1, shape, np.int32)
        else:
            inputs[name] = np.round(rng.standard_normal(shape) * 2**14) / 2**14
    return inputs


def assert_gradients(cpu, program, inputs, expected, upstream=("out",), step=STEP, **parameters):
    """`expected` names all inputs that must get a gradient. Each moves in a random direction."""
    rng = np.random.default_rng(1)
    centre = cpu.run(program, inputs, "f32", **parameters)
    directions = {name: rng.choice([-1.0, 1.0], inputs[name].shape) for name in expected}
    moved = {
        (name, steps): cpu.run(
            program, inputs | {name: inputs[name] + steps * step * direction}, "f32", **parameters
        )
        for name, direction in directions.items()
        for steps in WEIGHTS
    }

    given = {}
    for output in upstream:
        weights = rng.choice([-1.5, -0.5, 0.25, 1.0], centre[output].shape)
        # A query whose selection changes has no derivative there.
        for outputs in moved.values() if "indices" in centre else ():
            changed = outputs["indices"] != centre["indices"]
            weights[changed.reshape(*changed.shape[:2], -1).any(-1)] = 0
        assert np.mean(weights != 0) > 0.3
        given[f"d_{output}"] = weights
    results = cpu.run(program, inputs | given, "f32", options=["--backward"], **parameters)
    assert set(results) - set(centre) == {f"d_{name}" for name in expected}

    def loss(outputs):
        finite = (np.nan_to_num(outputs[name], neginf=0) for name in upstream)
        return sum(np.sum(x * weights) for x, weights in zip(finite, given.values(), strict=True))

    # What rounding each output to f32 leaves in a difference, with room for five deviations.
    outputs = np.concatenate([np.nan_to_num(centre[name], neginf=0).ravel() for name in upstream])
    noise = 2.0**-23 * np.linalg.norm(outputs) / step
    for name, direction in directions.items():
        gradient = results[f"d_{name}"]
        slope = sum(weight * loss(moved[name, steps]) for steps, weight in WEIGHTS.items()) / step
        size = np.linalg.norm(gradient)
        assert abs(slope - np.sum(gradient * direction)) <= 2e-5 * size + noise, name
        assert size > 100 * noise, f"the gradient of {name} is too small to tell"
    return results
