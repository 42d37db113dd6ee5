"""The native C++ rules, with the project's compiler flags."""

COPTS = [
    "-Wall",
    "-Wextra",
    "-Wshadow",
    "-Wno-missing-field-initializers",
    "-Werror",
    # Without it at::parallel_for quietly runs on one thread.
    "-fopenmp",
    # No fused multiply-add, so that every vector width gives the same bits.
    "-ffp-contract=off",
]

def gradwire_cc_library(name, copts = [], **kwargs):
    native.cc_library(name = name, copts = COPTS + copts, linkstatic = True, **kwargs)

def gradwire_cc_binary(name, copts = [], **kwargs):
    native.cc_binary(name = name, copts = COPTS + copts, **kwargs)

def gradwire_cc_test(name, deps, srcs = None, size = "small", **kwargs):
    """A GoogleTest program, built from NAME.cc unless `srcs` says otherwise."""
    native.cc_test(
        name = name,
        size = size,
        srcs = srcs or [name + ".cc"],
        # Optimizing test bodies doubles their compile time and gains nothing.
        copts = COPTS + ["-O0"],
        deps = deps + [Label("@cc_env//:gtest_main"), Label("@cc_env//:openmp")],
        **kwargs
    )
