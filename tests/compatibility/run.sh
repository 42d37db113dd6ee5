#!/usr/bin/env bash
# Runs the Maven project's program in each of the settings that docs/installing.md lists.
#
# Example:
#   tests/compatibility/run.sh

# shellcheck source=tests/consumer.sh
source "${0%/*}/../consumer.sh"

cp -r "$root/tests/maven_consumer/src" .
in_checkout tools/bazel run //java:install
in_checkout tools/bazel build //cc/cli:gradwire
environment=$(ensure cc)
java21=$(ensure bazel)/bin/java

build() {
  "$root/tools/deps/mvn" -Dgradwire.version="$version" -Dmdep.outputFile=class_path \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath compile "$@"
  class_path=target/classes:$(<class_path)
}

# try SETTING JAVA OPTION...
try() {
  echo "== $1"
  isolated DJL_CACHE_DIR="$work/cache" "${@:2}" example.Main "$environment"
}

# try_every_java DJL OPTION...
try_every_java() {
  local java
  for java in "$(ensure java11)/bin/java" "$(ensure java17)/bin/java" "$java21" \
    "$(ensure java25)/bin/java"; do
    try "DJL $1" "$java" "${@:2}" -cp "$class_path"
  done
}

for djl in 0.34.0 0.35.0 0.36.0; do
  build -Ddjl.version="$djl"
  try_every_java "$djl"
done

# These have no pytorch-jni of their own to be had. DJL takes one of another version only from
# the folder of a LibTorch.
mkdir libtorch
(cd libtorch && for jar in pytorch-jni pytorch-native-cpu-linux-x86_64; do
  "${java21%/*}/jar" --extract --file "$(ensure jars)/$jar.jar"
done)
mv libtorch/jnilib/linux-x86_64/cpu/* libtorch/pytorch/cpu/linux-x86_64
for djl_and_engine in 0.38.0:0.36.0 0.40.0:0.40.0; do
  djl=${djl_and_engine%:*}
  build -Ddjl.version="$djl" -Ddjl.engine.version="${djl_and_engine#*:}" -Ddjl.jni.version=0.36.0
  try_every_java "$djl" -DPYTORCH_LIBRARY_PATH="$work/libtorch/pytorch/cpu/linux-x86_64"
done

build
echo "== a read-only home folder"
mkdir tmp
isolated "$java21" -Duser.home="$work/home" -Djava.io.tmpdir="$work/tmp" -cp "$class_path" \
  example.Main "$environment"
if can_hide; then [[ -d tmp/.djl.ai/gradwire ]] || exit 1; fi

build package
try "a shaded jar" "$java21" -cp target/compatibility-1.jar

for protobuf in 3.25.5 4.33.0; do
  echo "== two workers beside grpc-java and protobuf-java $protobuf"
  build -Dprotobuf.version="$protobuf"
  DJL_CACHE_DIR=$work/cache "$root/bazel-bin/cc/cli/gradwire" launch -n 2 -- \
    "$java21" -cp "$class_path" example.BesideGrpc
done
