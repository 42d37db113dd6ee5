filegroup(
    name = "other_libtorch",
    testonly = True,
    srcs = [
        "lib/libc10.so",
        "lib/libtorch.so",
        "lib/libtorch_cpu.so",
    ],
    visibility = ["//visibility:public"],
)
