"""The device time of each kernel that a function launches."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import torch

from benchmarks.timing import FLUSH_BYTES

CALLS = 5


@dataclass
class KernelTime:
    name: str
    #: Both are for one call.
    launches: int
    ms: float


def kernel_times(run: Callable[[], object]) -> list[KernelTime]:
    """In the order of their first launches. Each call starts with a cold L2."""
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(CALLS):
            flush.bitwise_not_()  # No contender does this, so it can be told apart by name.
            run()
        torch.cuda.synchronize()
    events = [e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    durations = defaultdict(list)
    for event in sorted(events, key=lambda e: e.time_range.start):
        if "bitwise_not" not in event.name:
            durations[event.name].append(event.time_range.elapsed_us() / 1e3)
    return [
        KernelTime(name, round(len(times) / CALLS), sum(times) / CALLS)
        for name, times in durations.items()
    ]
