"""The Python package, with NumPy on the cpu device."""

import ctypes
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import sparse_attn

ROOT = Path(__file__).parents[2]
WINDOW = sparse_attn.load("sliding_window")


def qkv(S=5, N=9, dtype=np.float32):
    rng = np.random.default_rng(0)
    shapes = {"q": (2, S, 4, 8), "k": (2, N, 2, 8), "v": (2, N, 2, 6)}
    return {name: rng.normal(size=shape).astype(dtype) for name, shape in shapes.items()}


def windowed(q, k, v, window, scale=8**-0.5):
    q, k, v = q.astype(float), k.astype(float).repeat(2, 2), v.astype(float).repeat(2, 2)
    distance = np.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None] - np.arange(k.shape[1])
    kept = (distance >= 0) & (distance < window)
    weights = np.exp(np.einsum("bshd,bnhd->bshn", q, k) * scale) * kept[:, None]
    total = weights.sum(-1)
    return np.einsum("bshn,bnhd->bshd", weights, v) / total[..., None], np.log(total)


def assert_right(outputs, inputs, atol=1e-5, **parameters):
    out, lse = windowed(**inputs, **parameters)
    np.testing.assert_allclose(outputs.out, out, atol=atol)
    np.testing.assert_allclose(outputs.lse, lse, atol=1e-5)


@pytest.mark.parametrize(("dtype", "atol"), [(np.float32, 1e-5), (np.float16, 1e-3)])
def test_outputs_are_named_and_typed(dtype, atol):
    inputs = qkv(dtype=dtype)
    outputs = WINDOW(**inputs, window=3)
    out, lse = outputs
    assert out is outputs.out
    assert (out.dtype, lse.dtype) == (dtype, np.float32)
    assert_right(outputs, inputs, atol, window=3)


def test_parameters():
    inputs = qkv()
    assert_right(WINDOW(**inputs), inputs, window=1024)
    assert_right(WINDOW(**inputs, window=np.int64(2), scale=None), inputs, window=2)
    assert_right(WINDOW(**inputs, window=2, scale=0), inputs, window=2, scale=0)


def test_given_outputs_are_written_in_place():
    inputs = qkv()
    whole = np.full((2, 5, 4, 12), 7, np.float32)
    out = whole[..., ::2]
    outputs = WINDOW(**inputs, window=3, out=out)
    assert outputs.out is out
    assert_right(outputs, inputs, window=3)
    assert (whole[..., 1::2] == 7).all()


def test_negative_and_zero_strides():
    q, k, v = qkv().values()
    inputs = {"q": np.asfortranarray(q), "k": k[:, ::-1], "v": np.broadcast_to(v[:1], v.shape)}
    assert_right(WINDOW(**inputs, window=4), inputs, window=4)


def test_empty_tensors():
    assert WINDOW(**qkv(S=0)).out.shape == (2, 0, 4, 6)
    out, lse = WINDOW(**qkv(N=0))
    assert (out == 0).all()
    assert (lse == -np.inf).all()


def test_integer_and_boolean_inputs():
    inputs = qkv(S=1)
    lists = np.tile(np.int32([8, -1, 7]), (2, 1, 1))
    assert_right(sparse_attn.load("sparse_gqa")(**inputs, indices=lists), inputs, window=2)
    blocks = np.tile([False, False, True], (2, 4, 1, 1))
    outputs = sparse_attn.load("block_sparse")(**inputs, blocks=blocks, block_k=3)
    assert_right(outputs, inputs, window=3)


class Foreign:
    """An array of a framework that speaks DLPack and the array API's namespace."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=lambda given: Foreign(np.from_dlpack(given)))


def test_any_dlpack_array():
    inputs = qkv()
    outputs = WINDOW(*map(Foreign, inputs.values()), window=3)
    assert_right(outputs._make(output.array for output in outputs), inputs, window=3)


class OnGpu(Foreign):
    """Claims a CUDA device. Its memory is the host's, so it can be described but not run."""

    def __init__(self, array, device_type):
        super().__init__(array)
        self.device_type, self.streams = device_type, []

    def __dlpack__(self, stream, **options):
        self.streams.append(stream)
        capsule = self.array.__dlpack__(**options)
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        name, offset = (b"dltensor_versioned", 40) if options else (b"dltensor", 8)
        address = get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
        ctypes.c_int32.from_address(address + offset).value = self.device_type
        return capsule

    def __dlpack_device__(self):
        return self.device_type, 0


class OnGpuBeforeVersions(OnGpu):
    def __dlpack__(self, stream):
        return super().__dlpack__(stream)


@pytest.mark.parametrize(
    ("kind", "device_type", "writable"),
    [(OnGpu, 2, False), (OnGpu, 13, True), (OnGpuBeforeVersions, 2, True)],
    ids=["read-only", "managed", "unversioned"],
)
def test_arrays_on_a_gpu_are_taken(kind, device_type, writable):
    inputs = qkv()
    inputs["q"].flags.writeable = writable
    query = kind(inputs.pop("q"), device_type)
    with pytest.raises(sparse_attn.Error, match="cuda:0"):  # The others are on the cpu.
        WINDOW.remarks(query, **inputs)
    assert query.streams == [1]


def test_derived_programs_give_gradients():
    q, k, v = qkv().values()
    forward, backward = WINDOW.differentiate(["v"])
    known = {"q": q, "k": k, "v": v} | forward(q, k, v, window=1)._asdict()
    known["d_out"] = np.ones_like(known["out"])
    (d_v,) = backward(*(known[name] for name in backward.inputs), window=1)
    # Each of the last 5 values is read by 2 heads of one query.
    np.testing.assert_allclose(d_v[0, :, 0, 0], [0] * 4 + [2] * 5, atol=1e-6)


def test_threads_share_a_program():
    inputs = qkv()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda window: WINDOW(**inputs, window=window), range(1, 9)))
    for window, outputs in enumerate(results, 1):
        assert_right(outputs, inputs, window=window)


def test_calls_keep_no_reference():
    inputs = qkv()
    before = sys.getrefcount(inputs["k"])
    WINDOW(**inputs)
    after = sys.getrefcount(inputs["k"])
    assert after == before


def test_every_way_to_load():
    path, inputs = ROOT / "programs/sliding_window.mlir", qkv()
    from_text = sparse_attn.Program.from_text(path.read_text())
    copy = pickle.loads(pickle.dumps(WINDOW))
    for program in sparse_attn.load(path), sparse_attn.load(str(path)), from_text, copy:
        assert_right(program(**inputs, window=2), inputs, window=2)


def test_descriptions():
    assert sparse_attn.programs() == sorted(path.stem for path in ROOT.glob("programs/*.mlir"))
    assert (WINDOW.name, WINDOW.inputs) == ("sliding_window", ("q", "k", "v"))
    assert WINDOW.outputs == ("out", "lse")
    assert set(WINDOW.parameters) == {"window", "scale"}
    assert "sliding_window(q, k, v" in repr(WINDOW)


def test_the_cpu_compiles_nothing():
    assert WINDOW.remarks(**qkv()) == []
    assert sparse_attn.counters()["cubins_compiled"] == 0


def test_example_mask():
    """With zero scores, the weights are the softmax of the bias over the kept keys."""
    zeros = np.zeros((1, 12, 1, 12), np.float32)
    identity = np.eye(12, dtype=np.float32)[None, :, None]
    program = sparse_attn.load(ROOT / "examples/dilated_global_bias.mlir")
    bias = np.log(np.float32([[4, 2, 1]]))
    parameters = {"window": 3, "dilation": 3, "global_tokens": 1}
    out = program(q=zeros, k=zeros, v=identity, bias=bias, **parameters).out
    expected = np.array([1, 0, 0, 0, 0, 1, 0, 0, 1, 1, 2, 4]) / 10
    np.testing.assert_allclose(out[0, -1, 0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"widow": 3}, "no argument 'widow'; it takes q, k, v.*window"),
        ({"window": "3"}, "'window' must be a number.*got str"),
        ({"window": 10**400}, "'window' must be a number"),
        ({"window": 2.5}, r"window.*2\.5"),
        ({"scale": np.nan}, "scale"),
        ({"q": [1.0]}, "'q' must be an array that speaks DLPack, got list"),
        ({"k": None}, "'k' must be an array.*got NoneType"),
        ({"k": np.zeros((2, 9, 2, 8))}, "'k' must be bfloat16, float16 or float32, got float64"),
        ({"k": np.zeros((2, 9, 2, 8), np.float16)}, r"\bk\b.*f16"),
        ({"k": np.zeros((2, 9, 2, 8), ">f4")}, "'k' must be .* native byte order"),
        ({"k": np.zeros((2, 9, 2, 8), object)}, "'k' must be an array of numbers"),
        ({"k": np.zeros((9, 2, 8), np.float32)}, r"\bk\b.*3"),
        ({"k": np.zeros((1,) * 9, np.float32)}, "'k' must have rank 4, got 9"),
        ({"q": np.zeros((2, 5, 3, 8), np.float32)}, "3.*2|2.*3"),
        ({"out": np.zeros((2, 5, 4, 7), np.float32)}, r"\bout\b.*7"),
        ({"lse": np.broadcast_to(np.float32(0), (2, 5, 4))}, "'lse' must be a writable array"),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises(sparse_attn.Error, match=message) as caught:
        WINDOW(**qkv() | change)
    assert caught.value.status == "invalid_argument"


def test_missing_and_spare_inputs():
    q, k, v = qkv().values()
    with pytest.raises(sparse_attn.Error, match="takes q, k, v by position"):
        WINDOW(q, k, v, 3)
    with pytest.raises(sparse_attn.Error, match="'q' is given both by position and by name"):
        WINDOW(q, k, v, q=q)
    with pytest.raises(sparse_attn.Error, match="input 'indices' is missing"):
        sparse_attn.load("sparse_gqa")(**qkv())


def test_bad_programs(tmp_path):
    for name, message in ("casual", "casual"), ("absent.mlir", "absent"), ("causal\0", "NUL"):
        with pytest.raises(sparse_attn.Error, match=message):
            sparse_attn.load(name)
    (tmp_path / "binary.mlir").write_bytes(b"\xff\xfe")
    with pytest.raises(sparse_attn.Error, match=r"binary\.mlir"):
        sparse_attn.load(tmp_path / "binary.mlir")
    with pytest.raises(sparse_attn.Error, match=":2:") as caught:
        sparse_attn.Program.from_text("\nnonsense")
    assert pickle.loads(pickle.dumps(caught.value)).status == "invalid_program"


def test_numpy_calls_run_while_pytorch_is_half_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace())
    assert_right(WINDOW(**qkv(), window=3), qkv(), window=3)


def test_import_pulls_in_no_framework():
    code = "import sys, sparse_attn; sys.exit('torch' in sys.modules or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
