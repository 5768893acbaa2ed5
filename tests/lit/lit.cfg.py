"""Configures lit. CTest passes `build` and `llvm_tools`; run by hand, `build` is build/."""

import os
from pathlib import Path
from typing import Any

import lit.formats

# lit defines these before it runs this file.
config: Any = globals()["config"]
params: dict[str, str] = globals()["lit_config"].params

root = Path(__file__).resolve().parents[2]
build = Path(params.get("build", root / "build"))

config.name = "sparse-attn"
config.test_format = lit.formats.ShTest(execute_external=True)
config.suffixes = [".mlir", ".test"]
config.test_source_root = str(root / "tests" / "lit")
config.test_exec_root = str(build / "tests" / "lit")
config.environment["PATH"] = os.pathsep.join(
    [str(build / "bin"), params.get("llvm_tools", "/usr/lib/llvm-22/bin"), os.environ["PATH"]]
)
config.environment["SPARSE_ATTN_CACHE_DIR"] = str(build / "tests" / "lit" / "cache")
config.substitutions.append(("%programs", str(root / "programs")))
