"""Runs clang-tidy on the given sources, a folder's at a time as one unit.

Most of clang-tidy's time goes into the headers of MLIR or Catch2, which a unit reads once.
Files of one folder and one target must therefore not define the same file-local name.
"""

import json
import os
import shlex
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
FLAGS_WITH_A_PATH = ("-isystem", "-iquote")


@dataclass
class Unit:
    flags: tuple[str, ...]
    sources: list[Path]


def language_flags(command: str) -> Iterator[str]:
    """The flags that decide what the source means, which leaves out the precompiled header."""
    words = iter(shlex.split(command))
    for word in words:
        if word in FLAGS_WITH_A_PATH:
            yield from (word, next(words))
        elif word.startswith(("-I", "-D", "-std=")):
            yield word


def find_units(wanted: set[Path]) -> list[Unit]:
    groups = defaultdict(list)
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if source in wanted:
            wanted.remove(source)
            groups[source.parent, tuple(language_flags(entry["command"]))].append(source)
    for source in sorted(wanted):
        print(f"note: no target builds {source.relative_to(ROOT)}, so it is not checked")
    return [Unit(flags, sorted(sources)) for (_, flags), sources in groups.items()]


def check(unit: Unit) -> bool:
    main = unit.sources[0]
    name = main.relative_to(ROOT)
    if len(unit.sources) > 1:
        main = BUILD / "lint" / name
        main.parent.mkdir(parents=True, exist_ok=True)
        main.write_text("".join(f'#include "{source}" // NOLINT\n' for source in unit.sources))
    began = time.monotonic()
    command = ["clang-tidy-22", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(main)]
    result = subprocess.run(
        [*command, "--", *unit.flags], capture_output=True, text=True, errors="replace", check=False
    )
    print(f"{name.parent}: {len(unit.sources)} files, {time.monotonic() - began:.0f} s", flush=True)
    if result.returncode:
        print(result.stdout, result.stderr, sep="", flush=True)
    return result.returncode == 0


def main() -> int:
    wanted = {Path(name).resolve() for name in sys.argv[1:] if name.endswith((".cpp", ".c"))}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(check, find_units(wanted)))) else 1


if __name__ == "__main__":
    sys.exit(main())
