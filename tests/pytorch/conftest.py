import importlib.util

import pytest

SKIPPED = 77  # The exit status that ctest shows as a skipped test.


def pytest_addoption(parser):
    parser.addoption("--on", choices=("cpu", "cuda"), default="cpu", help="the tensors' device")


def pytest_sessionstart(session):
    if importlib.util.find_spec("torch") is None:
        pytest.exit("skipped: these tests need PyTorch, which is not installed", SKIPPED)
    # The controller of parallel workers runs no test, and importing PyTorch takes seconds.
    if session.config.pluginmanager.has_plugin("dsession"):
        return
    import torch

    if session.config.option.on == "cuda" and not torch.cuda.is_available():
        pytest.exit("skipped: these tests need a GPU, and PyTorch finds none", SKIPPED)
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def device(request, hang_limit):
    import torch

    if request.node.get_closest_marker("cuda_only") and request.config.option.on != "cuda":
        pytest.skip("needs a GPU")
    torch.manual_seed(0)
    return request.config.option.on


@pytest.fixture
def compiled(device):
    """torch.compile with no graph break. Inductor is slow to start, so the cpu goes without."""
    import torch

    torch.compiler.reset()
    default = "inductor" if device == "cuda" else "aot_eager"
    return lambda function, backend=default, **options: torch.compile(
        function, fullgraph=True, backend=backend, **options
    )
