#!/usr/bin/env bash
# Packs a library's sources and its Javadoc into two jars. The Javadoc leaves out the packages
# under `internal`.
#
#   pack_java_docs.sh JDK LICENSE CLASS_PATH SOURCES_JAR JAVADOC_JAR FILE...
set -euo pipefail

jdk=$1 license=$2 class_path=$3 sources_jar=$4 javadoc_jar=$5
shift 5

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/sources"

written=()
for file in "$@"; do
  if [[ $file == *.srcjar ]]; then
    (cd "$work/sources" && "$jdk/bin/jar" --extract) <"$file"
  else
    install -D -m 644 "$file" "$work/sources/${file##*/src/}"
    [[ ${file##*/src/} == */internal/* ]] || written+=("$file")
  fi
done
rm -rf "$work/sources/META-INF"

"$jdk/bin/javadoc" -quiet -notimestamp -encoding UTF-8 -Xdoclint:all -Werror \
  -cp "$class_path" -d "$work/javadoc" "${written[@]}"
install -D -m 644 "$license" "$work/sources/META-INF/LICENSE"
install -D -m 644 "$license" "$work/javadoc/META-INF/LICENSE"
"$jdk/bin/jar" --create --file "$sources_jar" --date 2020-01-01T00:00:00Z -C "$work/sources" .
"$jdk/bin/jar" --create --file "$javadoc_jar" --date 2020-01-01T00:00:00Z -C "$work/javadoc" .
