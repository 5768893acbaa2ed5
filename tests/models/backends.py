"""Runs a problem on the interpreter, the simulator or a GPU."""

import functools
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import torch

import sparse_attn
from benchmarks import checks
from benchmarks.selection import require_ascending

BIN = Path(os.environ.get("SPARSE_ATTN_BIN_DIR", Path(__file__).parents[2] / "build/bin"))


@functools.cache
def load(name, views=""):
    return load(name).with_views(views) if views else sparse_attn.load(name)


@dataclass
class Backend:
    name: str
    folder: Path

    @property
    def device(self):
        return "cuda" if self.name == "cuda" else "cpu"

    def pick(self, small, real):
        """Only a GPU is quick enough for the models' real sizes."""
        return real if self.name == "cuda" else small

    def run(self, problem, deterministic=False):
        if self.name == "simulator":
            outputs = self._simulate(problem, deterministic)
        else:
            arguments = problem.inputs | problem.parameters | {"deterministic": deterministic}
            outputs = load(problem.program, problem.views)(**arguments)._asdict()
        if "indices" in outputs:
            require_ascending(outputs["indices"])
        return outputs

    def check(self, problem, queries=None):
        """Runs it, and compares all queries, or so many, with f64."""
        outputs = self.run(problem)
        rows = torch.arange(checks.query_count(problem), device=self.device)
        checks.check(problem, outputs, checks.sample(problem, queries) if queries else rows)
        return outputs

    def _simulate(self, problem, deterministic):
        from safetensors.torch import load_file, save_file

        source, target = self.folder / "in.safetensors", self.folder / "out.safetensors"
        save_file({name: x.contiguous().clone() for name, x in problem.inputs.items()}, source)
        command = [
            BIN / "sparse-attn-sim",
            problem.program,
            "--inputs",
            source,
            "--outputs",
            target,
        ]
        command += [f"--param={name}={value}" for name, value in problem.parameters.items()]
        command += ["--views", problem.views] if problem.views else []
        command += ["--deterministic"] if deterministic else []
        # tests/simulator tries every timing.
        environment = {"SPARSE_ATTN_SIM_TIMING": "random", **os.environ}
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        outputs = {name: x.clone() for name, x in load_file(target).items()}
        for written in outputs.keys() & problem.inputs.keys():
            problem.inputs[written].copy_(outputs.pop(written))
        return outputs
