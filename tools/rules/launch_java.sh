#!/usr/bin/env bash
# Starts a java_binary or java_test. The rule fills in the words between @ signs.
set -euo pipefail

runfiles=$(readlink -f "$0").runfiles
[[ -d $runfiles && -z ${TEST_SRCDIR:-} ]] || runfiles=$RUNFILES_DIR
root=$runfiles/@WORKSPACE@

main=@MAIN_CLASS@
jars=(@CLASS_PATH@)
flags=(@JVM_FLAGS@)
class_path=$(IFS=: && echo "${jars[*]/#/$root/}")

# Without these DJL calls a cloud metadata address, and may try downloads.
export DJL_OFFLINE=true OPT_OUT_TRACKING=true @ENVIRONMENT@
# DJL's LibTorch, already unpacked, which saves each test 450 MB of copying.
export PYTORCH_LIBRARY_PATH=$root/@LIBTORCH@ PYTORCH_VERSION=2.7.1 PYTORCH_FLAVOR=cpu

java=(@JAVA@ "${flags[@]}" -Dorg.slf4j.simpleLogger.log.ai.djl=warn
  -Dgradwire.runfiles="$root" -cp "$class_path")

if [[ -z ${TEST_TMPDIR:-} || $main != *.ConsoleLauncher ]]; then
  # Paths in arguments are relative to where the user typed `bazel run`.
  cd "${BUILD_WORKING_DIRECTORY:-.}"
  exec "${java[@]}" "$main" "$@"
fi

export DJL_CACHE_DIR=$TEST_TMPDIR/djl
filter=()
[[ -z ${TESTBRIDGE_TEST_ONLY:-} ]] || filter=(--include-classname ".*$TESTBRIDGE_TEST_ONLY.*")
status=0
"${java[@]}" -Djava.io.tmpdir="$TEST_TMPDIR" "$main" "$@" "${filter[@]}" \
  --reports-dir "$TEST_TMPDIR/reports" || status=$?
report=$TEST_TMPDIR/reports/TEST-junit-jupiter.xml
[[ ! -e $report ]] || cp "$report" "$XML_OUTPUT_FILE"
exit "$status"
