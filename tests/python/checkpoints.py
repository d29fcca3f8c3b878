"""Writes the files that tests load."""

import json
import struct


def write_safetensors(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return str(path)


def save_arrays(path, arrays, metadata=None):
    header, data = {"__metadata__": metadata} if metadata else {}, b""
    for name, array in arrays.items():
        code = {"bool": "BOOL", "bfloat16": "BF16"}.get(array.dtype.name)
        header[name] = {
            "dtype": code or f"{array.dtype.kind.upper()}{8 * array.itemsize}",
            "shape": array.shape,
            "data_offsets": [len(data), len(data) + array.nbytes],
        }
        data += array.tobytes()
    return write_safetensors(path, header, data)
