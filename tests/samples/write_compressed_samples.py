#!/usr/bin/env python3
"""Writes a sample of every format in every coding of positions, from the comments
of proto/compressed.proto alone.

NAME.compressed is the message, and NAME.pb is the tensor that it decodes to.

    tests/samples/write_compressed_samples.py FOLDER
"""

import pathlib
import struct
import sys

from write_samples import (
    bytes_field,
    crc32c,
    message,
    number_field,
    pack,
    shape_field,
    varint,
)

FORMATS = ["float32", "float64", "float16", "bfloat16", "int8", "int4", "sign", "levels"]
CODINGS = {"dense": 0, "gaps": 4, "bitmap": 5, "seed": 6}
SEED = 0xFEDCBA9876543210


def binary32(x):
    return struct.unpack("<f", pack("f", x))[0]


def bit_string(numbers, width):
    whole = sum(number << i * width for i, number in enumerate(numbers))
    return whole.to_bytes((len(numbers) * width + 7) // 8, "little")


def drawn_positions(n, count):
    state, chosen = SEED, set()
    for j in range(n - count, n):
        z = state = (state + 0x9E3779B97F4A7C15) % 2**64
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        t = (z ^ z >> 31) * (j + 1) >> 64
        chosen.add(j if t in chosen else t)
    return sorted(chosen)


def position_bytes(coding, n, positions):
    if coding == "bitmap":
        return bit_string([int(p in positions) for p in range(n)], 1)
    if coding != "gaps" or not positions:
        return b""
    b = (n // len(positions)).bit_length() - 1
    gaps = [p - before - 1 for before, p in zip([-1] + positions, positions)]
    unary = [bit for gap in gaps for bit in [0] * (gap >> b) + [1]]
    return bit_string([gap % 2**b for gap in gaps], b) + bit_string(unary, 1)


def value_fields(name, n, positions):
    """Returns `values`, `scales`, the three numbers of LEVELS, and what they stand for."""
    count = len(positions)
    if name in ("int8", "int4"):
        width = int(name[3])
        q = [(7 * i + 3) % 2**width for i in range(count)]
        grids = [(binary32(0.1 * (i + 1)), 5 + i) for i in range((count + 255) // 256)]
        decoded = [binary32((q[i] - grids[i // 256][1]) * grids[i // 256][0]) for i in range(count)]
        scales = b"".join(pack("f", s) + bytes([z]) for s, z in grids)
        return bit_string(q, width), scales, (0, 0, 0), decoded
    if name == "sign":
        q = [int(i % 3 == 0) for i in range(count)]
        return bit_string(q, 1), pack("f", 0.75), (0, 0, 0), [0.75 - 1.5 * bit for bit in q]
    if name == "levels":
        levels, bucket, offset = 5, 100, 30
        q = [3 * i % (2 * levels) for i in range(count)]
        norms = [binary32(1.3 + i) for i in range((offset + n - 1) // bucket + 1)]
        decoded = [
            (-1) ** code
            * binary32(binary32((code // 2 + 1) / levels) * norms[(offset + p) // bucket])
            for code, p in zip(q, positions)
        ]
        return bit_string(q, 4), pack("f", *norms), (levels, bucket, offset), decoded
    decoded = [(i % 50 - 20) / 8 for i in range(count)]
    if name == "bfloat16":
        return b"".join(pack("f", x)[2:] for x in decoded), b"", (0, 0, 0), decoded
    code = {"float16": "e", "float32": "f", "float64": "d"}[name]
    return pack(code, *decoded), b"", (0, 0, 0), decoded


def segment(name, coding, n, count):
    """Returns the Segment, its part of the checksummed bytes, and its n values."""
    positions = list(range(n)) if coding == "dense" else drawn_positions(n, count)
    where = position_bytes(coding, n, positions)
    values, scales, levels, decoded = value_fields(name, n, positions)
    numbers = (0 if coding == "dense" else count, *levels)

    fields = number_field(1, FORMATS.index(name)) + bytes_field(2, values) + bytes_field(3, scales)
    if coding == "seed":
        fields += varint(6 << 3 | 1) + pack("Q", SEED)
    elif coding != "dense":
        fields += varint(CODINGS[coding] << 3 | 2) + varint(len(where)) + where
    fields += b"".join(number_field(7 + i, number) for i, number in enumerate(numbers) if number)

    seed = SEED if coding == "seed" else 0
    covered = (
        pack("Q", FORMATS.index(name), CODINGS[coding], seed, *numbers) + where + scales + values
    )
    by_position = dict(zip(positions, decoded))
    return fields, covered, [by_position.get(p, 0) for p in range(n)]


def write(stem, type_number, code, shape, segments):
    covered = pack("Q", type_number, len(shape), *shape) + b"".join(each[1] for each in segments)
    stem.with_suffix(".compressed").write_bytes(
        number_field(1, type_number)
        + shape_field(2, shape)
        + b"".join(bytes_field(3, each[0]) for each in segments)
        + varint(4 << 3 | 5)
        + pack("I", crc32c(covered))
    )
    data = pack(code, *(value for each in segments for value in each[2]))
    stem.with_suffix(".pb").write_bytes(message(type_number, shape, data))


def main(folder):
    for name in FORMATS:
        for coding in CODINGS:
            count = 131 if coding == "bitmap" else 23
            write(folder / f"{name}_{coding}", 1, "f", [3, 89], [segment(name, coding, 267, count)])
    write(folder / "empty", 1, "f", [2, 0], [])
    write(folder / "zeros", 2, "d", [9], [segment("float32", "gaps", 9, 0)])
    two = [segment("bfloat16", "gaps", 65536, 5), segment("levels", "seed", 10, 4)]
    write(folder / "two_segments", 3, "e", [65546], two)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(pathlib.Path(sys.argv[1]))
