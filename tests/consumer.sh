# shellcheck shell=bash
# Sourced by the run.sh of each outside project. It answers --help, sets `root` and `version`,
# and leaves the script in a copy of its project, `work`, outside the checkout.
set -euo pipefail

if [[ ${1:-} == --help ]]; then
  sed -n '2,/^$/s/^# \?//p' "$0"
  exit
fi

project=$(dirname "$(readlink -f "$0")")
root=$(readlink -f "$project/../..")
version=$(grep -oP '^VERSION = "\K[^"]+' "$root/version.bzl")
export DJL_OFFLINE=true OPT_OUT_TRACKING=true version

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$project/." "$work"
cd "$work"

ensure() { "$root/tools/deps/ensure" "$@"; }

in_checkout() { (cd "$root" && "$@"); }

can_hide() {
  unshare --map-root-user --mount true 2>/dev/null && return
  echo "No mount namespace is allowed here, so nothing is hidden or read-only." >&2
  return 1
}

# Runs a command with no variables. Where the system allows it a mount namespace, the
# build's libraries are out of its reach, and the folder $work/home is read-only.
isolated() {
  local hide=()
  mkdir -p "$work/home" "$work/cache"
  if can_hide; then
    # shellcheck disable=SC2016
    hide=(unshare --map-root-user --mount sh -ec
      'for folder in "$1" "$2" "$3"; do mount -t tmpfs -o ro none "$folder"; done; shift 3; exec "$@"'
      hide "$(ensure cc)" "$(ensure jars)" "$work/home")
  fi
  "${hide[@]}" env -i DJL_OFFLINE=true OPT_OUT_TRACKING=true "$@"
}
