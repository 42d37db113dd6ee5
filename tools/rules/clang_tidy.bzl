"""Runs clang-tidy on each C++ source as a Bazel action, so that results are cached."""

load("@cc_env//:prefix.bzl", CC = "PREFIX")
load("@lint_env//:prefix.bzl", LINT = "PREFIX")

_FLAGS = [
    "--target=x86_64-conda-linux-gnu",
    "--gcc-toolchain=" + CC,
    "--sysroot=%s/x86_64-conda-linux-gnu/sysroot" % CC,
    "-isystem%s/include" % CC,
    "-isystem%s/include/torch/csrc/api/include" % CC,
    "-std=c++17",
    "-DNDEBUG",
    # Checks ABSL_GUARDED_BY, which GCC ignores.
    "-Wthread-safety",
    # The analyzer spends its whole budget on every function that calls LibTorch or Protobuf.
    "-Xclang=-analyzer-config",
    "-Xclang=max-nodes=20000",
]

def _clang_tidy_impl(target, ctx):
    if CcInfo not in target:
        return []
    context = cc_common.merge_compilation_contexts(compilation_contexts = [
        each[CcInfo].compilation_context
        for each in [target] + getattr(ctx.rule.attr, "deps", []) + getattr(ctx.rule.attr, "implementation_deps", [])
        if CcInfo in each
    ])
    stamps = []
    for source in ctx.rule.files.srcs:
        if not source.is_source or source.extension != "cc":
            continue
        stamp = ctx.actions.declare_file("%s.%s.tidy" % (ctx.label.name, source.basename))
        args = ctx.actions.args()
        args.add_all([stamp, LINT + "/bin/clang-tidy", "--quiet", source])
        args.add(ctx.file._config, format = "--config-file=%s")
        if ctx.rule.attr.testonly:
            # Following every path through GoogleTest's macros would take most of the time.
            args.add("--checks=-clang-analyzer-*")
        args.add_all("--", _FLAGS + ctx.rule.attr.copts)
        args.add_all(context.defines, format_each = "-D%s")
        args.add_all(context.quote_includes, before_each = "-iquote")
        args.add_all(context.system_includes, before_each = "-isystem")
        ctx.actions.run_shell(
            command = 'log=$("${@:2}" 2>&1) || { echo "$log" >&2; exit 1; }; : >"$1"',
            arguments = [args],
            inputs = depset([source, ctx.file._config], transitive = [context.headers]),
            outputs = [stamp],
            mnemonic = "ClangTidy",
            progress_message = "Checking " + source.short_path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attrs = {"_config": attr.label(default = "//:.clang-tidy", allow_single_file = True)},
)
