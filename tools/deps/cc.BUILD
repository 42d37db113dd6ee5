# conda's compiler and libraries. Their headers count as the toolchain's own,
# which keeps 10,000 files out of every sandbox; the prefix holds a hash of the
# versions, so a change still rebuilds everything. Libraries are linked where
# they lie, since they find their own dependencies beside them.

load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")
load("@torch_env//:wheel.bzl", "WHEEL")
load(":prefix.bzl", "PREFIX")

package(default_visibility = ["//visibility:public"])

LINUX_X86_64 = [
    "@platforms//cpu:x86_64",
    "@platforms//os:linux",
]

TOOL = PREFIX + "/bin/x86_64-conda-linux-gnu-"

# tools/gpu/pack builds on a wheel of PyTorch, whose files then come first.
ROOTS = [
    WHEEL,
    PREFIX,
] if WHEEL else [PREFIX]

cc_toolchain_config(
    name = "config",
    abi_libc_version = "2.28",
    abi_version = "gcc",
    compile_flags = [
        "-isystem" + root + folder
        for root in ROOTS
        for folder in [
            "/include",
            "/include/torch/csrc/api/include",
        ]
    ] + [
        "-fstack-protector",
        "-fno-omit-frame-pointer",
    ],
    compiler = "gcc",
    cpu = "k8",
    cxx_builtin_include_directories = ROOTS,
    cxx_flags = ["-std=c++17"],
    dbg_compile_flags = ["-g"],
    host_system_name = "local",
    link_flags = ["-L%s/lib" % root for root in ROOTS] + [
        "-Wl,-rpath," + PREFIX + "/lib",
        "-Wl,--as-needed",
        # A symbol that is found missing at its first call would end the JVM.
        "-Wl,-z,relro,-z,now",
    ],
    link_libs = [
        "-lstdc++",
        "-lm",
        "-pthread",
    ],
    opt_compile_flags = ["-O2"],
    target_libc = "glibc",
    target_system_name = "local",
    tool_paths = {
        tool: TOOL + tool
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
    toolchain_identifier = "conda-gcc",
    # In every mode: conda's Abseil lacks the symbols that debug headers call.
    unfiltered_compile_flags = ["-DNDEBUG"],
)

filegroup(name = "nothing")

cc_toolchain(
    name = "gcc",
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
    exec_compatible_with = LINUX_X86_64,
    target_compatible_with = LINUX_X86_64,
    toolchain = ":gcc",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)

cc_library(
    name = "abseil",
    linkopts = ["-labsl_" + name for name in [
        "base",
        "city",
        "cord",
        "cord_internal",
        "cordz_functions",
        "cordz_info",
        "crc32c",
        "hash",
        "int128",
        "kernel_timeout_internal",
        "log_internal_check_op",
        "log_internal_message",
        "log_internal_nullguard",
        "low_level_hash",
        "raw_hash_set",
        "raw_logging_internal",
        "spinlock_wait",
        "status",
        "statusor",
        "str_format_internal",
        "strings",
        "synchronization",
        "throw_delegate",
        "time",
        "time_zone",
        "tracing_internal",
    ]],
)

cc_library(
    name = "abseil_flags",
    linkopts = ["-labsl_flags_" + name for name in [
        "commandlineflag",
        "commandlineflag_internal",
        "internal",
        "marshalling",
        "parse",
        "reflection",
        "usage",
    ]],
    deps = [":abseil"],
)

cc_library(
    name = "crypto",
    linkopts = ["-lcrypto"],
)

cc_library(
    name = "grpc",
    linkopts = [
        "-lgrpc++",
        "-lgrpc",
        "-lgpr",
    ],
    deps = [":protobuf"],
)

cc_library(
    name = "gtest",
    testonly = True,
    linkopts = [
        "-lgmock",
        "-lgtest",
    ],
)

cc_library(
    name = "gtest_main",
    testonly = True,
    linkopts = ["-lgmock_main"],
    deps = [":gtest"],
)

cc_library(
    name = "highway",
    # Leaves AVX-512, AVX2, SSE4 and SSE2. The others would add only compile time.
    defines = [
        "HWY_SHARED_DEFINE",
        "HWY_DISABLED_TARGETS='(HWY_SSSE3|(HWY_AVX3-1))'",
    ],
    linkopts = ["-lhwy"],
)

cc_library(
    name = "libtorch",
    linkopts = [
        "-ltorch_cpu",
        "-lc10",
    ],
)

# For programs only. In a JVM, DJL has loaded its own OpenMP runtime under
# another name, and a second thread pool would fight it for the cores.
cc_library(
    name = "openmp",
    linkopts = ["-l:libgomp.so.1" if WHEEL else "-lomp"],
)

cc_library(
    name = "protobuf",
    linkopts = [
        "-lprotobuf",
        "-lutf8_validity",
    ],
    deps = [":abseil"],
)

cc_library(
    name = "ssl",
    linkopts = ["-lssl"],
    deps = [":crypto"],
)

cc_library(
    name = "zlib",
    linkopts = ["-lz"],
)
