"""Checks that a copy made through DJL has the names, types, shapes and bits of the original."""

import pathlib
import sys

import safetensors


def read(path):
    return dict(safetensors.deserialize(pathlib.Path(path).read_bytes()))


def as_djl_holds(tensor):
    """Widens bfloat16 to float32, as Gradwire's Java reader does."""
    if tensor["dtype"] != "BF16":
        return tensor
    wide = bytearray(2 * len(tensor["data"]))
    wide[2::4], wide[3::4] = tensor["data"][0::2], tensor["data"][1::2]
    return tensor | {"dtype": "F32", "data": wide}


def main(original_path, copy_path):
    original, copy = read(original_path), read(copy_path)
    wrong = original.keys() ^ copy.keys()
    wrong |= {name for name in original if as_djl_holds(original[name]) != copy.get(name)}
    if wrong:
        sys.exit(f"These tensors differ: {sorted(wrong)}")
    size = sum(len(tensor["data"]) for tensor in original.values())
    types = ", ".join(sorted({tensor["dtype"] for tensor in original.values()}))
    print(f"All {len(original)} tensors agree: {size} bytes of {types}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
