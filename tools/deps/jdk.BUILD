cc_library(
    name = "jni",
    hdrs = [
        "include/jni.h",
        "include/linux/jni_md.h",
    ],
    includes = [
        "include",
        "include/linux",
    ],
    visibility = ["//visibility:public"],
)
