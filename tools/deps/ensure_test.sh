#!/usr/bin/env bash
# Tests `ensure` against a stand-in for micromamba.
set -euo pipefail

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

bin=$TEST_TMPDIR/bin calls=$TEST_TMPDIR/calls
mkdir "$bin"
for tool in bash cp dirname flock grep mkdir readlink rm sha256sum sleep touch uname; do
  ln -s "$(command -v "$tool")" "$bin"
done
ensure() {
  env -i PATH="$bin" GRADWIRE_CACHE="$TEST_TMPDIR/a cache" CALLS="$calls" "$@" tools/deps/ensure cc
}

message=$(ensure 2>&1) && fail "it succeeded with no conda"
[[ $message == *"needs micromamba, mamba or conda"* ]] || fail "it said: $message"

cat >"$bin/micromamba" <<'END'
#!/usr/bin/env bash
echo called >>"$CALLS"
mkdir -p "$5"
[[ -z ${INTERRUPT:-} ]] || { touch "$5/half" && kill -KILL "$PPID" $$; }
sleep 0.3
mkdir -p "$5/conda-meta" "$CALLS.package/info/licenses"
touch "$5/whole" "$CALLS.package/info/licenses/COPYING"
echo "  \"extracted_package_dir\": \"$CALLS.package\"," >"$5/conda-meta/zlib-1.3-h1.json"
END
chmod +x "$bin/micromamba"

ensure INTERRUPT=1 && fail "it succeeded though it was killed"

ensure >/dev/null &
other=$!
folder=$(ensure)
wait "$other"
[[ -e $folder/whole && ! -e $folder/half ]] || fail "it kept the interrupted installation"
[[ -e $folder/licenses/zlib-1.3/COPYING ]] || fail "it kept no licence"
[[ $(wc -l <"$calls") == 2 ]] || fail "two at once both installed"

[[ $(ensure 2>&1) == "$folder" ]] || fail "it was not quiet once installed"
[[ $(wc -l <"$calls") == 2 ]] || fail "it installed again"
