"""Turns Bazel's actions, on standard input, into a compilation database for this folder.

The one argument is Bazel's output base, which holds the outside repositories.
"""

import json
import sys
from pathlib import Path

# Clang, which editors use, does not know it.
GCC_ONLY = "-fno-canonical-system-headers"


def entry(arguments: list[str], output_base: str) -> dict[str, object]:
    return {
        "directory": str(Path.cwd()),
        "file": arguments[arguments.index("-c") + 1],
        "arguments": [
            f"{output_base}/{each}" if each.startswith("external/") else each
            for each in arguments
            if each != GCC_ONLY
        ],
    }


def main() -> None:
    actions = json.load(sys.stdin)["actions"]
    json.dump([entry(action["arguments"], sys.argv[1]) for action in actions], sys.stdout, indent=1)


if __name__ == "__main__":
    main()
