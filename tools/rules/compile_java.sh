#!/usr/bin/env bash
# Compiles Java sources, and packs the classes and resources into a jar.
#
#   compile_java.sh JDK RELEASE JAR CLASS_PATH RESOURCE_FOLDER FILE...
set -euo pipefail

jdk=$1 release=$2 jar=$3 class_path=$4 resource_folder=$5
shift 5

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/classes" "$work/generated"

sources=()
for file in "$@"; do
  case $file in
    *.java) sources+=("$file") ;;
    *.srcjar) (cd "$work/generated" && "$jdk/bin/jar" --extract) <"$file" ;;
    *) install -D -m 644 -t "$work/classes/$resource_folder" "$file" ;;
  esac
done
mapfile -t -O "${#sources[@]}" sources < <(find "$work/generated" -name '*.java')

if ((${#sources[@]})); then
  # -path and -classfile would report on other people's jars.
  "$jdk/bin/javac" -J-XX:TieredStopAtLevel=1 --release "$release" -encoding UTF-8 -g -proc:none \
    -Xlint:all,-path,-classfile -Werror -cp "$class_path" -d "$work/classes" "${sources[@]}"
fi
"$jdk/bin/jar" --create --file "$jar" --date 2020-01-01T00:00:00Z -C "$work/classes" .
