import ctypes
import importlib.util

import pytest

SKIPPED = 77  # The exit status that ctest shows as a skipped test.
BACKENDS = ("cpu", "simulator", "cuda")


def pytest_addoption(parser):
    parser.addoption(
        "--backend", choices=BACKENDS, action="append", help="repeatable (default: all)"
    )


def backends(config):
    return config.option.backend or BACKENDS


def pytest_sessionstart(session):
    if importlib.util.find_spec("torch") is None:
        pytest.exit("skipped: the model tests need PyTorch, which is not installed", SKIPPED)
    if backends(session.config) == ["cuda"]:
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError:
            pytest.exit("skipped: these tests need a GPU, and there is no driver", SKIPPED)


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", backends(metafunc.config), indirect=True)


@pytest.fixture
def backend(request, tmp_path):
    """New tensors are on its device."""
    import torch

    from backends import Backend

    chosen = Backend(request.param, tmp_path)
    if chosen.name == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU, and PyTorch finds none")
        request.getfixturevalue("hang_limit")
    elif request.node.get_closest_marker("cuda_only"):
        pytest.skip("needs a GPU")
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with torch.no_grad(), torch.device(chosen.device):
        yield chosen
    torch.cuda.empty_cache()  # Parallel workers share the card.


@pytest.fixture
def in_process(backend):
    """For tests that call the package on tensors themselves, with autograd."""
    import torch

    if backend.name == "simulator":
        pytest.skip("the simulator is a separate program")
    # cuDNN's convolutions would round to TF32.
    with torch.enable_grad(), torch.backends.cudnn.flags(enabled=False):
        yield
