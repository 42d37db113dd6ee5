"""Compiles GPU kernels to PTX, the text that NVIDIA's driver compiles for whatever card it has."""

load("@cc_env//:prefix.bzl", CC = "PREFIX")
load("@clang_env//:prefix.bzl", CLANG = "PREFIX")

_FLAGS = [
    "-x cuda --cuda-device-only -nocudainc -nocudalib",
    # Old versions, which every driver and card that PyTorch supports will take.
    "--cuda-gpu-arch=sm_52 --cuda-feature=+ptx60",
    # Clang's wrappers of the standard headers need CUDA's own.
    "-nobuiltininc -idirafter %s/lib/clang/22/include" % CLANG,
    "--target=x86_64-conda-linux-gnu --gcc-toolchain=" + CC,
    "--sysroot=%s/x86_64-conda-linux-gnu/sysroot -isystem %s/include" % (CC, CC),
    "-std=c++17 -O3 -DNDEBUG -Wall -Wextra -Werror",
    # Each operation then rounds as the CPU's does.
    "-ffp-contract=off -fno-math-errno -fgpu-flush-denormals-to-zero",
    # A call would put its arguments in memory.
    "-mllvm -inline-threshold=100000 -fno-unroll-loops",
]

def ptx(name, src, hdrs, function):
    """Writes STEM.ptx from STEM.cu, and STEM.cc to hold it in the library.

    Args:
      name: that of the rule that writes the PTX.
      src: the kernels.
      hdrs: every header of the project that `src` includes.
      function: what STEM.cc defines, and STEM.h declares. It returns the text.
    """
    stem = src.removesuffix(".cu")
    root = native.package_relative_label(name).workspace_root or "."
    native.genrule(
        name = name,
        srcs = [src] + hdrs,
        outs = [stem + ".ptx"],
        cmd = "%s/bin/clang-22 %s -iquote %s -iquote $(GENDIR)/%s -S $(location %s) -o $@" %
              (CLANG, " ".join(_FLAGS), root, root, src),
    )
    native.genrule(
        name = name + "_source",
        srcs = [stem + ".ptx"],
        outs = [stem + ".cc"],
        cmd = """{
          echo '#include "%s/%s.h"'
          echo 'const char* gradwire::%s() { return R"ptx('
          cat $<
          echo ')ptx"; }'
        } >$@""" % (native.package_name(), stem, function),
    )
