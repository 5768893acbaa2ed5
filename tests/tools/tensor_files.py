"""Safetensors files with numpy alone, which has no bf16: floats are float64 on this side."""

import json
import struct

import numpy as np

# Its codes, as a type that is not that of U8.
E4M3 = np.dtype("V1")
NUMPY_TYPES = {
    "F8_E4M3": E4M3,
    "F16": np.float16,
    "F32": np.float32,
    "I8": np.int8,
    "I32": np.int32,
    "I64": np.int64,
    "U8": np.uint8,
    "BOOL": np.bool_,
}


def encode(array, dtype):
    if dtype != "BF16":
        return array.astype(NUMPY_TYPES[dtype]).tobytes()
    bits = array.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).tobytes()


def decode(data, dtype, shape):
    if dtype == "BF16":
        array = (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    else:
        array = np.frombuffer(data, NUMPY_TYPES[dtype])
    return (array.astype(np.float64) if array.dtype.kind == "f" else array).reshape(shape)


def rounded(array, dtype):
    """The values that a file of this float type holds."""
    return decode(encode(array, dtype.upper()), dtype.upper(), array.shape)


def pack(tensors, dtype="bf16"):
    """The header and the data. A float64 array takes `dtype`; any other keeps its type."""
    names = {np.dtype(numpy_type): name for name, numpy_type in NUMPY_TYPES.items()}
    header, data = {}, b""
    for name, array in tensors.items():
        stored = names.get(array.dtype, dtype.upper())
        start = len(data)
        data += encode(array, stored)
        header[name] = {"dtype": stored, "shape": array.shape, "data_offsets": [start, len(data)]}
    return header, data


def join(header, data):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def read(path):
    content = path.read_bytes()
    start = 8 + struct.unpack("<Q", content[:8])[0]
    return {
        name: decode(content[start:][slice(*entry["data_offsets"])], entry["dtype"], entry["shape"])
        for name, entry in json.loads(content[8:start]).items()
        if name != "__metadata__"
    }
