workspace(name = "gradwire")

load("//tools/deps:repositories.bzl", "gradwire_dependencies")

gradwire_dependencies()

# Bazel's built-in packages load these three, and would download them.
local_repository(
    name = "bazel_skylib",
    path = "tools/stubs/bazel_skylib",
)

local_repository(
    name = "rules_cc",
    path = "tools/stubs/rules_cc",
)

local_repository(
    name = "rules_python",
    path = "tools/stubs/rules_python",
)
