"""What the folders that launch kernels through PyTorch share."""

import faulthandler
import os
import sys

import pytest


def pytest_addoption(parser):
    parser.addoption("--hang-seconds", type=float, default=120, help="time limit of a GPU test")


@pytest.fixture
def hang_limit(request):
    """A kernel that hangs cannot be interrupted, so the process has to go."""
    limit = request.config.option.hang_seconds
    faulthandler.dump_traceback_later(limit, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.hookimpl(trylast=True)
def pytest_runtest_logreport(report):
    """A fault spoils the CUDA context for all later tests: let pytest-xdist replace this worker."""
    if report.failed and "PYTEST_XDIST_WORKER" in os.environ and "torch" in sys.modules:
        cuda = sys.modules["torch"].cuda
        try:
            if cuda.is_initialized():
                cuda.synchronize()
        except RuntimeError:
            os._exit(1)
