#!/usr/bin/env bash
# Packs the JNI library, and the libraries from PREFIX that it needs, into a jar.
#
#   pack_natives.sh JDK PREFIX LIBRARY JAR
#
# The jar's index has a hash of all the files, then each file's size and name.
set -euo pipefail

jdk=$1 prefix=$2 library=$3 jar=$4
tool=$prefix/bin/x86_64-conda-linux-gnu-

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
out=$work/dev/gradwire/natives/linux-x86_64
mkdir -p "$out"

# Copies a library, made to look for others in its own folder alone.
bundle() {
  local copy=$out/${1##*/} needed
  [[ ! -e $copy ]] || return 0
  install -m 644 "$1" "$copy"
  "${tool}strip" --strip-unneeded "$copy"
  "$prefix/bin/patchelf" --force-rpath --set-rpath "\$ORIGIN" "$copy"
  for needed in $("$prefix/bin/patchelf" --print-needed "$copy"); do
    case $needed in
      # DJL has loaded LibTorch, and the JVM the C++ runtime.
      libtorch_cpu.so | libc10.so | libstdc++.so.* | libgcc_s.so.*) ;;
      libomp.so* | libgomp.so*)
        echo "$1 must not link $needed: it has to share DJL's OpenMP threads" >&2
        exit 1
        ;;
      *) [[ ! -e $prefix/lib/$needed ]] || bundle "$prefix/lib/$needed" ;;
    esac
  done
}
bundle "$library"

too_new=$("${tool}readelf" --version-info "$out"/* |
  grep -oE 'GLIBC_2\.(29|[3-9][0-9])|GLIBCXX_3\.4\.(3[1-9]|[4-9][0-9])|CXXABI_1\.3\.(1[4-9]|[2-9][0-9])' |
  sort -u) || true
if [[ -n $too_new ]]; then
  echo "the natives need ${too_new//$'\n'/, }, which Debian 12 and Ubuntu 22.04 lack" >&2
  exit 1
fi

index=$(cd "$out" && sha256sum ./* | sha256sum | cut -c 1-16 && stat -c '%s %n' -- *)
echo "$index" >"$out/index"
"$jdk/bin/jar" --create --file "$jar" --date 2020-01-01T00:00:00Z -C "$work" .
