"""Generates C++ and Java from one set of .proto files, with the pinned protoc."""

load("@cc_env//:prefix.bzl", "PREFIX")

_PROTOC = PREFIX + "/bin/protoc"

def proto_libraries(name, srcs, visibility):
    """Defines NAME_cc and the Java sources NAME.srcjar.

    Args:
      name: the prefix of the targets.
      srcs: the .proto files, which import each other as "proto/FILE".
      visibility: of the targets.
    """
    stems = [src.removesuffix(".proto") for src in srcs]
    root = Label("//:BUILD.bazel").workspace_root or "."
    native.genrule(
        name = name + "_cc_sources",
        srcs = srcs,
        outs = [stem + suffix for stem in stems for suffix in (".pb.h", ".pb.cc")],
        cmd = "%s --fatal_warnings -I%s --cpp_out=$(BINDIR)/%s $(SRCS)" % (_PROTOC, root, root),
    )
    native.cc_library(
        name = name + "_cc",
        srcs = [stem + ".pb.cc" for stem in stems],
        hdrs = [stem + ".pb.h" for stem in stems],
        linkstatic = True,
        deps = [Label("@cc_env//:protobuf")],
        visibility = visibility,
    )
    native.genrule(
        name = name + "_java_sources",
        srcs = srcs,
        outs = [name + ".srcjar"],
        cmd = "%s --fatal_warnings -I%s --java_out=$@ $(SRCS)" % (_PROTOC, root),
        visibility = visibility,
    )
