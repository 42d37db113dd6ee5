# Libraries that are only headers. The repository links to their files alone, since
# the environment's other headers are of another OpenSSL than the toolchain's.

package(default_visibility = ["//visibility:public"])

cc_library(
    name = "cli11",
    hdrs = glob(["cli11/CLI/**"]),
    includes = ["cli11"],
)

cc_library(
    name = "httplib",
    hdrs = ["httplib/httplib.h"],
    includes = ["httplib"],
)
