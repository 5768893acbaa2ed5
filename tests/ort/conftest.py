import ctypes
import importlib.util

import pytest

SKIPPED = 77


def pytest_addoption(parser):
    parser.addoption(
        "--provider",
        default="cpu",
        help="cpu; cuda, through Staging.cpp; or an architecture such as sm_80, on the simulator",
    )


def has_gpu():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


def pytest_sessionstart(session):
    for package in ("onnx", "onnxruntime"):
        if not importlib.util.find_spec(package):
            pytest.exit(f"skipped: the Python package {package} is not installed", SKIPPED)
    if session.config.option.provider == "cuda" and not has_gpu():
        pytest.exit("skipped: there is no GPU", SKIPPED)


@pytest.fixture
def provider(request, monkeypatch):
    from sessions import Provider

    monkeypatch.delenv("ORT_DYNAMIC_SPARSE_ATTENTION_STRICT_VALIDATION", raising=False)
    return Provider(request.config.option.provider, monkeypatch)
