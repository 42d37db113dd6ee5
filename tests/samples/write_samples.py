#!/usr/bin/env python3
"""Writes the stored samples from the comments of proto/tensor.proto alone.

It shares no code with Gradwire and uses no Protobuf library, so the samples are
an independent check of both languages. A stored sample never changes: a new
format version gets new files.

    tests/samples/write_samples.py FOLDER
"""

import json
import pathlib
import struct
import sys


def pack(code, *values):
    return struct.pack(f"<{len(values)}{code}", *values)


FLOATS = (0, 1, -2, 0.5, 3, -4)
# Each name's type number, safetensors type, element size, shape and data.
DJL_TYPES = {
    "float32": (1, "F32", 4, [2, 3], pack("f", *FLOATS)),
    "float64": (2, "F64", 8, [2, 3], pack("d", *FLOATS)),
    "float16": (3, "F16", 2, [2, 3], pack("e", *FLOATS)),
    "int8": (5, "I8", 1, [3], pack("b", -(2**7), 1, 2**7 - 1)),
    "int32": (7, "I32", 4, [3], pack("i", -(2**31), 1, 2**31 - 1)),
    "int64": (8, "I64", 8, [3], pack("q", -(2**63), 1, 2**63 - 1)),
    "uint8": (9, "U8", 1, [3], pack("B", 0, 1, 2**8 - 1)),
    "bool": (13, "BOOL", 1, [3], pack("B", 1, 0, 1)),
    "complex64": (14, "C64", 8, [3], pack("f", *FLOATS)),
    "scalar": (1, "F32", 4, [], pack("f", 2.5)),
    "empty": (1, "F32", 4, [2, 0, 3], b""),
    # A signalling NaN, a negative quiet one with a payload, infinity and -0.
    "nan": (1, "F32", 4, [4], pack("I", 0x7F800001, 0xFFC12345, 0x7F800000, 0x80000000)),
}
ALL_TYPES = DJL_TYPES | {
    "bfloat16": (4, "BF16", 2, [2, 3], b"".join(pack("f", x)[2:] for x in FLOATS)),
    "int16": (6, "I16", 2, [3], pack("h", -(2**15), 1, 2**15 - 1)),
    "uint16": (10, "U16", 2, [3], pack("H", 0, 1, 2**16 - 1)),
    "uint32": (11, "U32", 4, [3], pack("I", 0, 1, 2**32 - 1)),
    "uint64": (12, "U64", 8, [3], pack("Q", 0, 1, 2**63 - 1)),
}


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def varint(n):
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def number_field(field, n):
    return varint(field << 3) + varint(n)


def bytes_field(field, data):
    return varint(field << 3 | 2) + varint(len(data)) + data if data else b""


def shape_field(field, shape):
    return bytes_field(field, b"".join(map(varint, shape)))


def message(number, shape, data):
    crc = crc32c(pack("Q", number, len(shape), *shape) + data)
    crc_field = varint(3 << 3 | 5) + pack("I", crc)
    return number_field(1, number) + shape_field(2, shape) + crc_field + bytes_field(4, data)


def tensor_file(tensors):
    chunks = []
    for name, (number, _, _, shape, data) in sorted(tensors.items()):
        start = bytes_field(1, name.encode()) + number_field(2, number) + shape_field(3, shape)
        chunks.append(bytes_field(1, start))
        if data:
            chunks.append(bytes_field(2, data))
    chunks.append(bytes_field(3, number_field(1, len(tensors))))

    file = covered = b""
    for part in [b"\x89GWT\r\n\x1a\n" + pack("I", 1)] + [pack("I", len(c)) + c for c in chunks]:
        covered += part
        file += part + pack("I", crc32c(covered))
    return file


def safetensors(tensors):
    header, body = {"__metadata__": {"format": "pt"}}, b""
    for name in sorted(tensors, key=lambda name: (-tensors[name][2], name)):
        _, dtype, _, shape, data = tensors[name]
        offsets = [len(body), len(body) + len(data)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        body += data
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return pack("Q", len(text)) + text + body


def main(folder):
    for name, (number, _, _, shape, data) in ALL_TYPES.items():
        (folder / f"{name}.pb").write_bytes(message(number, shape, data))
    words = [word.encode() for word in ("", "wire", "größe", "\U0001f9ee")]
    data = b"".join(pack("I", len(word)) + word for word in words)
    (folder / "string.pb").write_bytes(message(15, [2, 2], data))
    for name, tensors in ("djl_types", DJL_TYPES), ("all_types", ALL_TYPES):
        (folder / f"{name}.gwt").write_bytes(tensor_file(tensors))
        (folder / f"{name}.safetensors").write_bytes(safetensors(tensors))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(pathlib.Path(sys.argv[1]))
