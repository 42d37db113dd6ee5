#!/usr/bin/env bash
# Checks that the pages of the first programs show the very files that are built, and that the
# C++ one prints what its page says. tests/maven_consumer/run.sh runs the Java one.
set -euo pipefail

root=$PWD
java_page=$root/docs/first-program.md
cpp_page=$root/docs/first-program-cpp.md

# Fails unless the page's blocks of the language are together the same as the file.
shows() {
  local page=$1 language=$2 file=$3
  "$root/tests/docs/blocks.sh" "$language" "$page" |
    diff --unified --label "the $language of ${page##*/}" - "$file"
}

shows "$java_page" xml tests/maven_consumer/pom.xml
shows "$java_page" java tests/maven_consumer/src/main/java/example/Train.java
shows "$cpp_page" cmake tests/cmake_consumer/CMakeLists.txt
shows "$cpp_page" cpp tests/cmake_consumer/main.cc

train=$root/tests/docs/first_program
cd "$TEST_TMPDIR"
{
  "$train"
  "$train"
  rm -r checkpoints
  # The two workers' lines may come in either order.
  "$root/cc/cli/gradwire" launch -n 2 -- "$train" | sort --stable --key 1,1
} >output
shows "$cpp_page" text output
