load("@gradwire//tools/rules:java.bzl", "java_import")

package(default_visibility = ["//visibility:public"])

exports_files(["lib/protobuf-java.jar"])

java_import(
    name = "djl",
    jars = [
        "lib/api.jar",
        "lib/commons-codec.jar",
        "lib/commons-compress.jar",
        "lib/commons-io.jar",
        "lib/gson.jar",
        "lib/jna.jar",
    ],
    deps = [":slf4j"],
)

java_import(
    name = "djl_model_zoo",
    jars = ["lib/model-zoo.jar"],
    deps = [":djl"],
)

java_import(
    name = "djl_pytorch",
    jars = ["lib/pytorch-engine.jar"],
    deps = [":djl"],
)

java_import(
    name = "junit",
    testonly = True,
    jars = ["lib/junit-platform-console-standalone.jar"],
)

filegroup(
    name = "libtorch_files",
    srcs = glob(["libtorch/*"]),
)

java_import(
    name = "picocli",
    jars = ["lib/picocli.jar"],
)

java_import(
    name = "protobuf",
    jars = ["lib/protobuf-java.jar"],
)

java_import(
    name = "slf4j",
    jars = ["lib/slf4j-api.jar"],
)

java_import(
    name = "slf4j_simple",
    jars = ["lib/slf4j-simple.jar"],
    deps = [":slf4j"],
)
