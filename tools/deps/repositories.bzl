"""Bazel repositories over the pinned dependencies that `ensure` installs."""

def _pinned_impl(ctx):
    ctx.read(ctx.attr.list)  # An edited list fetches the repository again.
    name = ctx.attr.list.name.rpartition(".")[0]
    result = ctx.execute([ctx.path(Label(":ensure")), name], timeout = 7200)
    if result.return_code:
        fail(result.stderr)
    prefix = result.stdout.strip()
    for link, target in ctx.attr.links.items():
        ctx.symlink(prefix + "/" + target, link)
    for folder, archives in ctx.attr.unpack.items():
        for archive in archives:
            file, _, inner = archive.partition("!")
            ctx.extract(prefix + "/" + file, folder, stripPrefix = inner)
    ctx.file("prefix.bzl", "PREFIX = %r\n" % prefix)
    ctx.file("BUILD.bazel", ctx.read(ctx.attr.build_file) if ctx.attr.build_file else "")

_pinned = repository_rule(
    implementation = _pinned_impl,
    doc = "A set of dependencies. Its prefix.bzl defines PREFIX, the folder that holds them.",
    attrs = {
        "build_file": attr.label(),
        "links": attr.string_dict(doc = "Names in the repository, to paths under the prefix."),
        "list": attr.label(mandatory = True),
        "unpack": attr.string_list_dict(doc = "Folders, to the `archive!folder`s that fill them."),
    },
    environ = ["GRADWIRE_CACHE", "XDG_CACHE_HOME"],
)

def _torch_impl(ctx):
    ctx.file("wheel.bzl", "WHEEL = %r\n" % ctx.getenv("GRADWIRE_TORCH"))
    ctx.file("BUILD.bazel")

_torch = repository_rule(
    implementation = _torch_impl,
    doc = "Its wheel.bzl defines WHEEL: None, or a LibTorch to build on in place of the pinned one.",
)

def _stub_impl(ctx):
    stubs = ctx.path(Label("//:WORKSPACE")).dirname.get_child("tools", "stubs")
    for file in stubs.get_child(ctx.name).readdir():
        ctx.symlink(file, file.basename)

_stub = repository_rule(implementation = _stub_impl, local = True)

# buildifier: disable=unnamed-macro
def gradwire_dependencies():
    """Declares every outside repository, and registers the C++ toolchain."""
    _torch(name = "torch_env")
    _pinned(
        name = "cc_env",
        list = Label(":cc.txt"),
        build_file = Label(":cc.BUILD"),
    )
    _pinned(
        name = "headers_env",
        list = Label(":headers.txt"),
        build_file = Label(":headers.BUILD"),
        links = {
            "cli11/CLI": "include/CLI",
            "httplib/httplib.h": "include/httplib.h",
        },
    )
    _pinned(
        name = "jdk_env",
        list = Label(":bazel.txt"),
        build_file = Label(":jdk.BUILD"),
        links = {"include": "lib/jvm/include"},
    )
    _pinned(
        name = "jars",
        list = Label(":jars.xml"),
        build_file = Label(":jars.BUILD"),
        links = {"lib": "."},
        unpack = {"libtorch": [
            "pytorch-jni.jar!jnilib/linux-x86_64/cpu",
            "pytorch-native-cpu-linux-x86_64.jar!pytorch/cpu/linux-x86_64",
        ]},
    )
    _pinned(
        name = "other_libtorch",
        list = Label(":other-libtorch.txt"),
        build_file = Label(":other-libtorch.BUILD"),
        links = {"lib": "lib"},
    )
    _pinned(
        name = "spark",
        list = Label(":spark.xml"),
        build_file = Label(":spark.BUILD"),
        links = {"lib": "."},
    )
    _pinned(
        name = "jarjar",
        list = Label(":jarjar.xml"),
    )
    _pinned(name = "clang_env", list = Label(":clang.txt"))
    _pinned(
        name = "ptxas_env",
        list = Label(":ptxas.txt"),
        build_file = Label(":ptxas.BUILD"),
        links = {"ptxas": "bin/ptxas"},
    )
    _pinned(
        name = "etcd_env",
        list = Label(":etcd.txt"),
        build_file = Label(":etcd.BUILD"),
        links = {"etcd": "bin/etcd"},
    )
    _pinned(name = "lint_env", list = Label(":lint.txt"))
    _pinned(name = "fuzz_env", list = Label(":fuzz.txt"), build_file = Label(":fuzz.BUILD"))

    # Bazel's built-in packages load these three, and would download them.
    for name in ["bazel_skylib", "rules_cc", "rules_python"]:
        if not native.existing_rule(name):
            _stub(name = name)
    native.register_toolchains("@cc_env//:toolchain")
