workspace(name = "gradwire")

load("//tools/deps:repositories.bzl", "gradwire_dependencies")

gradwire_dependencies()
