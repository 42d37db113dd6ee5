#!/usr/bin/env bash
# Packs the C++ library, its headers and CMake files, and the program into an archive.
#
#   pack_archive.sh PREFIX HEADERS_PREFIX VERSION BINDIR ARCHIVE FILE...
set -euo pipefail

prefix=$1 headers=$2 version=$3 bindir=$4 archive=$5
shift 5

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/gradwire-$version
licenses=$root/licenses
private=$root/lib/gradwire include=$root/include/gradwire cmake=$root/lib/cmake/Gradwire
# Only the program looks here, so that the library takes the LibTorch of whoever links it.
torch=$root/libexec/gradwire
mkdir -p "$private" "$include/google" "$cmake" "$torch"
# shellcheck source=tools/release/bundle.sh
source "${0%/*}/bundle.sh"

declare -A header_files

# Installs one of Gradwire's headers, and those that it includes. All others are private.
install_header() {
  local included
  [[ ! -e $include/$1 ]] || return 0
  install -D -m 644 "${header_files[$1]}" "$include/$1"
  while read -r included; do
    install_header "$included"
  done < <(sed -nE 's,^#include "((cc|proto)/[^"]+)".*,\1,p' "${header_files[$1]}")
}

for file in "$@"; do
  case $file in
    *.h) header_files[${file#"$bindir"/}]=$file ;;
    *.cmake) install -m 644 "$file" "$cmake" ;;
    *.cmake.in) sed "s/@VERSION@/$version/" "$file" >"$cmake/$(basename "$file" .in)" ;;
    LICENSE) install -m 644 "$file" "$root" ;;
    */libgradwire.so)
      refuse_openmp "$file"
      bundle "$file" "$root/lib/libgradwire.so" "$private"
      ;;
    */gradwire) bundle "$file" "$root/bin/gradwire" "$private" ;;
    */libtorch_cpu.so | */libc10.so) install "$file" "$torch" ;;
    # LLVM's runtime serves LibTorch too, as it does in the build.
    */libgomp*) ln -s libomp.so "$torch/${file##*/}" ;;
  esac
done

install_header cc/gradwire.h
bundle "$prefix/lib/libomp.so" "$torch/libomp.so" "$torch"
"$prefix/bin/patchelf" --force-rpath \
  --set-rpath "\$ORIGIN/../lib/gradwire:\$ORIGIN/../libexec/gradwire" "$root/bin/gradwire"
# MKL is linked into that LibTorch.
for package in libtorch llvm-openmp mkl; do add_license "$package"; done
for package in cli11 cpp-httplib; do prefix=$headers add_license "$package"; done
check_floor "$root/bin/gradwire" "$root/lib/libgradwire.so" "$private"/* "$torch"/*

cp -r "$prefix"/include/{absl,hwy,utf8_validity.h} "$include"
cp -r "$prefix/include/google/protobuf" "$include/google"

tar --create --directory "$work" --sort name --mtime 2020-01-01Z --owner 0 --group 0 \
  --numeric-owner "${root##*/}" | gzip --no-name -3 >"$archive"
