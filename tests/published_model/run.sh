#!/usr/bin/env bash
# Reads a published model with Gradwire, writes it again, and has Hugging Face's own
# reader compare the two. A model's name needs the network; a file does not.
#
# Examples:
#   tests/published_model/run.sh timm/resnet18.a1_in1k
#   tests/published_model/run.sh path/to/model.safetensors
set -euo pipefail

if [[ ${1:-} == --help ]]; then
  sed -n '2,/^set /s/^# \?//p' "$0"
  exit
fi

model=${1:?usage: run.sh MODEL_NAME | FILE}
[[ ! -e $model ]] || model=$(readlink -f "$model")
cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.."

peer=$(tools/deps/ensure safetensors)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if [[ ! -e $model ]]; then
  HF_HUB_DISABLE_TELEMETRY=1 "$peer/bin/hf" download --quiet --local-dir "$work" \
    "$model" model.safetensors >/dev/null
  model=$work/model.safetensors
fi

tools/bazel run //tests:copy_safetensors -- "$model" "$work/copy.gwt" "$work/copy.safetensors"
"$peer/bin/python" tests/published_model/compare.py "$model" "$work/copy.safetensors"
