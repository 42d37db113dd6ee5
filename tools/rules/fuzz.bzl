"""Fuzzers, each of which is also a quick test."""

load(":cc.bzl", "gradwire_cc_library", "gradwire_cc_test")

def gradwire_fuzzer(name, seeds, deps):
    """Defines NAME, a libFuzzer program for --config=fuzz, and NAME_test.

    Args:
      name: NAME.cc defines FuzzOneInput, of cc/testing/fuzzer.h.
      seeds: valid inputs, as files or filegroups.
      deps: of NAME.cc.
    """
    gradwire_cc_library(
        name = name + "_lib",
        testonly = True,
        srcs = [name + ".cc"],
        deps = deps,
        alwayslink = True,
    )
    paths = ["$(rootpaths %s)" % seed for seed in seeds]
    gradwire_cc_test(
        name = name + "_test",
        srcs = [Label("//cc/testing:fuzzer_replay.cc")],
        args = paths,
        data = seeds,
        deps = [name + "_lib", Label("//cc/testing:wire")],
    )
    native.cc_binary(
        name = name + "_bin",
        testonly = True,
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = [name + "_lib", Label("//cc/testing:fuzzer_main"), Label("@cc_env//:openmp")],
    )
    native.sh_binary(
        name = name,
        testonly = True,
        srcs = [Label(":run_fuzzer.sh")],
        args = ["$(rootpath %s_bin)" % name] + paths + ["--"],
        data = [name + "_bin"] + seeds,
        tags = ["manual"],
    )
