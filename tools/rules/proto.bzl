"""Generates C++ and Java from .proto files, with the pinned protoc."""

load("@cc_env//:prefix.bzl", "PREFIX")

def _protoc(outputs):
    root = Label("//:BUILD.bazel").workspace_root or "."
    flags = [flag.replace("ROOT", root) for flag in outputs]
    return "%s/bin/protoc --fatal_warnings -I%s %s " % (PREFIX, root, " ".join(flags))

def cc_proto(name, imports = []):
    """Defines NAME_cc, from NAME.proto.

    Args:
      name: the file, without its suffix.
      imports: the names of all the files that it imports, directly or not.
    """
    native.genrule(
        name = name + "_cc_sources",
        srcs = [each + ".proto" for each in [name] + imports],
        outs = [name + ".pb.h", name + ".pb.cc"],
        cmd = _protoc(["--cpp_out=$(BINDIR)/ROOT"]) + "$(location %s.proto)" % name,
    )
    native.cc_library(
        name = name + "_cc",
        srcs = [name + ".pb.cc"],
        hdrs = [name + ".pb.h"],
        linkstatic = True,
        deps = [each + "_cc" for each in imports] + [Label("@cc_env//:protobuf")],
    )

def java_proto_sources(name, srcs):
    """Defines NAME.srcjar, with the Java classes of all of `srcs`."""
    native.genrule(
        name = name,
        srcs = srcs,
        outs = [name + ".srcjar"],
        cmd = _protoc(["--java_out=$@"]) + "$(SRCS)",
    )

def cc_grpc(name, imports):
    """Defines FILE_grpc, with the services of FILE.proto, beside cc_proto's FILE_cc.

    Args:
      name: FILE_grpc.
      imports: as for cc_proto.
    """
    file = name.removesuffix("_grpc")
    plugin = "--plugin=protoc-gen-grpc=%s/bin/grpc_cpp_plugin" % PREFIX
    native.genrule(
        name = name + "_sources",
        srcs = [each + ".proto" for each in [file] + imports],
        outs = [file + ".grpc.pb.h", file + ".grpc.pb.cc"],
        cmd = _protoc([plugin, "--grpc_out=$(BINDIR)/ROOT"]) + "$(location %s.proto)" % file,
    )
    native.cc_library(
        name = name,
        srcs = [file + ".grpc.pb.cc"],
        hdrs = [file + ".grpc.pb.h"],
        linkstatic = True,
        deps = [file + "_cc", Label("@cc_env//:grpc")],
    )
