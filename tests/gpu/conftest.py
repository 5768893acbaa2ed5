import ctypes
import importlib.util

import pytest

pytest.register_assert_rewrite("problems", "training")

SKIPPED = 77  # The exit status that ctest shows as a skipped test.


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        choices=("cuda", "cpu"),
        default="cuda",
        help="cpu rehearses these tests on the reference interpreter, at shorter lengths",
    )


def pytest_sessionstart(session):
    if importlib.util.find_spec("torch") is None:
        pytest.exit("skipped: the GPU tests need PyTorch, which is not installed", SKIPPED)
    # The controller of parallel workers runs no test, and importing PyTorch takes seconds.
    if session.config.pluginmanager.has_plugin("dsession"):
        if session.config.option.device == "cuda" and not has_driver():
            pytest.exit("skipped: the GPU tests need a GPU, and there is no driver", SKIPPED)
        return
    import torch

    import problems

    problems.DEVICE = session.config.option.device
    if problems.DEVICE == "cuda" and not torch.cuda.is_available():
        pytest.exit("skipped: the GPU tests need a GPU, and PyTorch finds none", SKIPPED)
    torch.set_num_threads(1)


def has_driver():
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@pytest.fixture(autouse=True)
def guarded(request, hang_limit):
    import torch

    if request.node.get_closest_marker("cuda_only") and request.config.option.device != "cuda":
        pytest.skip("needs a GPU")
    torch.manual_seed(0)
