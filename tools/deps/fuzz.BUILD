# The toolchain of --config=fuzz: Clang with AddressSanitizer and libFuzzer's
# coverage, over the headers and libraries of the ordinary one.

load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")
load("@cc_env//:prefix.bzl", CC = "PREFIX")
load(":prefix.bzl", "PREFIX")

TOOL = CC + "/bin/x86_64-conda-linux-gnu-"

FLAGS = [
    "--target=x86_64-conda-linux-gnu",
    "--gcc-toolchain=" + CC,
    "--sysroot=%s/x86_64-conda-linux-gnu/sysroot" % CC,
    "-fsanitize=address,fuzzer-no-link",
]

cc_toolchain_config(
    name = "config",
    abi_libc_version = "2.28",
    abi_version = "gcc",
    compile_flags = FLAGS + [
        "-isystem" + CC + "/include",
        "-O1",
        "-gline-tables-only",
        "-fno-omit-frame-pointer",
        # The libraries come from GCC 12, and without ASan. So names are mangled
        # as it does, and their headers, which would lay out Cord and the
        # containers differently, are not told of the sanitizer.
        "-fclang-abi-compat=17",
        "-U__SANITIZE_ADDRESS__",
        "-D__has_feature(x)=0",
        # With this builtin, generated messages expect a Protobuf built with it too.
        "-D__is_bitwise_cloneable(x)=false",
    ],
    compiler = "clang",
    cpu = "k8",
    cxx_builtin_include_directories = [
        CC,
        PREFIX,
    ],
    cxx_flags = ["-std=c++17"],
    host_system_name = "local",
    link_flags = FLAGS + [
        "--driver-mode=g++",
        "--ld-path=" + TOOL + "ld",
        "-L" + CC + "/lib",
        "-Wl,-rpath," + CC + "/lib",
    ],
    target_libc = "glibc",
    target_system_name = "local",
    tool_paths = {
        tool: PREFIX + "/bin/clang-22" if tool == "gcc" else TOOL + tool
        for tool in [
            "ar",
            "cpp",
            "dwp",
            "gcc",
            "gcov",
            "ld",
            "llvm-cov",
            "nm",
            "objcopy",
            "objdump",
            "strip",
        ]
    },
    toolchain_identifier = "conda-clang",
    unfiltered_compile_flags = [
        "-DNDEBUG",
        # Warnings are for GCC and clang-tidy to give.
        "-w",
        # One thread makes a run repeatable, and Clang's OpenMP headers unnecessary.
        "-fno-openmp",
    ],
)

filegroup(name = "nothing")

cc_toolchain(
    name = "clang",
    all_files = ":nothing",
    compiler_files = ":nothing",
    dwp_files = ":nothing",
    linker_files = ":nothing",
    objcopy_files = ":nothing",
    strip_files = ":nothing",
    toolchain_config = ":config",
)

toolchain(
    name = "toolchain",
    toolchain = ":clang",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)
