load("@gradwire//tools/rules:java.bzl", "java_import")

java_import(
    name = "spark",
    jars = glob(["lib/*.jar"]),
    visibility = ["//visibility:public"],
)
