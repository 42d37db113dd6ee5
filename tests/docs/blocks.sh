#!/usr/bin/env bash
# Prints a page's code blocks of one language, one after another.
#
#   blocks.sh LANGUAGE PAGE
set -euo pipefail

awk -v opening="\`\`\`$1" '/^```/ { inside = $0 == opening; next } inside' "$2"
