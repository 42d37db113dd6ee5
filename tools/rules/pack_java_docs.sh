#!/usr/bin/env bash
# Packs a library's sources and its Javadoc into two jars.
#
#   pack_java_docs.sh JDK CLASS_PATH SOURCES_JAR JAVADOC_JAR FILE...
set -euo pipefail

jdk=$1 class_path=$2 sources_jar=$3 javadoc_jar=$4
shift 4

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/sources"

written=()
for file in "$@"; do
  if [[ $file == *.srcjar ]]; then
    (cd "$work/sources" && "$jdk/bin/jar" --extract) <"$file"
  else
    install -D -m 644 "$file" "$work/sources/${file##*/src/}"
    written+=("$file")
  fi
done
rm -rf "$work/sources/META-INF"

"$jdk/bin/javadoc" -quiet -notimestamp -encoding UTF-8 -Xdoclint:all -Werror \
  -cp "$class_path" -d "$work/javadoc" "${written[@]}"
"$jdk/bin/jar" --create --file "$sources_jar" --date 2020-01-01T00:00:00Z -C "$work/sources" .
"$jdk/bin/jar" --create --file "$javadoc_jar" --date 2020-01-01T00:00:00Z -C "$work/javadoc" .
