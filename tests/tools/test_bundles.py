"""`compile --emit bundle`, and the cache-only mode."""

import pytest
from command_line import call, refusal, require_gpu, require_nvrtc

SHAPE = ["--shape=S=3", "--param=k=8"]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    require_nvrtc()
    path = tmp_path_factory.mktemp("bundle") / "top_k.bundle"
    line = ["top_k", *SHAPE, "--range=N=1:500", "--emit=bundle", "-o", path, "--strict"]
    assert 2 <= call("compile", *line).stdout.count("variant: ") <= 4
    return path


@pytest.fixture
def bare(tmp_path):
    """A machine with no NVRTC and an empty cache."""
    return {
        "SPARSE_ATTN_NVRTC_PATH": str(tmp_path / "nothing"),
        "SPARSE_ATTN_CACHE_DIR": str(tmp_path / "cache"),
        "SPARSE_ATTN_CACHE_ONLY": "1",
    }


@pytest.mark.parametrize("keys", [1, 127, 128, 129, 500])
def test_a_bundle_holds_its_range(bundle, bare, tmp_path, keys):
    again = ["--emit=bundle", "-o", tmp_path / "again"]
    call("compile", bundle, *SHAPE, f"--shape=N={keys}", *again, env=bare)


@pytest.mark.parametrize("keys", [1, 128, 500])
def test_a_bundle_runs_without_nvrtc(bundle, bare, keys):
    require_gpu()
    call("run", bundle, *SHAPE, f"--shape=N={keys}", "--device=cuda", "--check", env=bare)


def test_a_bundle_is_also_its_program(bundle, bare):
    assert call("list", bundle).stdout == call("list", "top_k").stdout
    call("run", bundle, *SHAPE, "--shape=N=9000", "--device=cpu", "--check", env=bare)


def test_what_a_bundle_lacks_is_compiled_or_refused(bundle, bare, tmp_path):
    line = ["compile", bundle, *SHAPE, "--shape=N=600", "--emit=bundle", "-o", tmp_path / "again"]
    assert "the cache-only mode forbids" in refusal(*line, env=bare)
    assert "cannot load NVRTC" in refusal(*line, env=bare | {"SPARSE_ATTN_CACHE_ONLY": "0"})
    assert not (tmp_path / "again").exists()


def test_a_bundle_holds_derived_programs(bare, tmp_path):
    require_nvrtc()
    problem = ["--shape=S=9,H=1,D=8", "--dtype=f32", "--arch=sm_80", "--backward", "--emit=bundle"]
    call("compile", "causal", *problem, "-o", tmp_path / "first")
    call("compile", tmp_path / "first", *problem, "-o", tmp_path / "second", env=bare)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_a_damaged_bundle_is_refused(bundle, tmp_path):
    (tmp_path / "cut").write_bytes(bundle.read_bytes()[:-1])
    assert "does not match its checksum" in refusal("list", tmp_path / "cut")


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["--emit=bundle"], 2, "needs -o FILE"),
        (["--range=N=1:2"], 2, "needs --emit bundle"),
        (["--emit=bundle", "-o", "b", "--range=N=5"], 2, "NAME=MIN:MAX"),
        (["--emit=bundle", "-o", "b", "--range=N=5:1"], 1, "must ascend"),
        (["--emit=bundle", "-o", "b", "--range=M=1:2"], 1, "for 'M'"),
    ],
)
def test_bad_usage(words, status, cause, tmp_path):
    assert cause in refusal("compile", "top_k", *SHAPE, *words, status=status, cwd=tmp_path)
