# shellcheck shell=bash
# Functions that gather libraries from the build's environment. The script that sources this
# sets `prefix` to that environment, and `licenses` to the folder for their licences.

tool=${prefix:?}/bin/x86_64-conda-linux-gnu-

# add_license PACKAGE
add_license() {
  mkdir -p "${licenses:?}"
  cp -rT "$prefix/licenses/$1"-[0-9]* "$licenses/$1"
}

# bundle FILE COPY FOLDER
#
# Copies a program or library, and what it needs into FOLDER, where alone the copies will look.
# LibTorch, OpenMP and the C and C++ runtimes are left to the host.
bundle() {
  local copy=$2 folder=$3 needed record
  [[ ! -e $copy ]] || return 0
  install -D -m 755 "$1" "$copy"
  "${tool}strip" --strip-unneeded "$copy"
  "$prefix/bin/patchelf" --force-rpath \
    --set-rpath "\$ORIGIN/$(realpath -m --relative-to "${copy%/*}" "$folder")" "$copy"
  for needed in $("$prefix/bin/patchelf" --print-needed "$copy"); do
    case $needed in
      libtorch_cpu.so | libc10.so | libomp.so* | libgomp.so* | libstdc++.so.* | libgcc_s.so.*) ;;
      *)
        [[ -e $prefix/lib/$needed && ! -e $folder/$needed ]] || continue
        bundle "$prefix/lib/$needed" "$folder/$needed" "$folder"
        record=$(grep -lF "\"lib/$needed\"" "$prefix"/conda-meta/*.json | head -n 1)
        record=${record##*/}
        add_license "${record%-*-*}"
        ;;
    esac
  done
}

# refuse_openmp LIBRARY
refuse_openmp() {
  if "$prefix/bin/patchelf" --print-needed "$1" | grep -E '^libg?omp\.'; then
    echo "$1 must not link OpenMP: it has to share the threads of its host's LibTorch" >&2
    exit 1
  fi
}

# check_floor FILE...
check_floor() {
  local too_new
  too_new=$("${tool}readelf" --version-info "$@" |
    grep -oE 'GLIBC_2\.[3-9][0-9]|GLIBCXX_3\.4\.(3[1-9]|[4-9][0-9])|CXXABI_1\.3\.(1[4-9]|[2-9][0-9])' |
    sort -u) || true
  if [[ -n $too_new ]]; then
    echo "the libraries need ${too_new//$'\n'/, }, which is above the floor in docs/installing.md" >&2
    exit 1
  fi
}
