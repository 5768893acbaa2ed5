import pytest
from command_line import Backend


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARSE_ATTN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=["cpu", "sm_80", "sm_90a", "cuda"])
def backend(request, tmp_path):
    return Backend(request.param, tmp_path)


@pytest.fixture
def cpu(tmp_path):
    return Backend("cpu", tmp_path)
