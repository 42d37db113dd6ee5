#!/usr/bin/env bash
# Installs the jars, and builds and runs the Maven project's program with Gradle.
#
# Example:
#   tests/gradle_consumer/run.sh

# shellcheck source=tests/consumer.sh
source "${0%/*}/../consumer.sh"

cp -r "$root/tests/maven_consumer/src" .
in_checkout tools/bazel run //java:install
jdk=$(ensure bazel)/lib/jvm
"$jdk/bin/java" "$root/tools/deps/TrustStore.java" trusted "${SSL_CERT_FILE:-}" \
  /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt
JAVA_HOME=$jdk "$(ensure gradle)/bin/gradle" --quiet --no-daemon \
  -Djavax.net.ssl.trustStore="$work/trusted" -PgradwireVersion="$version" installDist
isolated DJL_CACHE_DIR="$work/cache" JAVA_HOME="$jdk" PATH=/usr/bin:/bin \
  build/install/consumer/bin/consumer "$(ensure cc)"
