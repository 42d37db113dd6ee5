"""Java rules over the pinned JDK. Bazel's own need tools that it would download."""

load("@jdk_env//:prefix.bzl", "PREFIX")

JDK = PREFIX + "/lib/jvm"

# The oldest Java that the jars run on.
JAVA_RELEASE = "11"

JarsInfo = provider(
    doc = "A Java library.",
    fields = {
        "class_path": "depset of its jars and those of all that it depends on",
        "sources": "list of its own .java and .srcjar files",
    },
)

def class_path(deps, first = []):
    return depset(first, transitive = [dep[JarsInfo].class_path for dep in deps], order = "preorder")

def _java_import_impl(ctx):
    return [JarsInfo(class_path = class_path(ctx.attr.deps, ctx.files.jars), sources = [])]

java_import = rule(
    implementation = _java_import_impl,
    doc = "Jars that are already built.",
    attrs = {
        "deps": attr.label_list(providers = [JarsInfo]),
        "jars": attr.label_list(allow_files = [".jar"]),
    },
)

def _compile(ctx):
    jar = ctx.actions.declare_file(ctx.label.name + ".jar")
    jars = class_path(ctx.attr.deps)
    args = ctx.actions.args()
    args.add_all([JDK, JAVA_RELEASE, jar])
    args.add_joined(jars, join_with = ":", omit_if_empty = False)
    args.add(ctx.attr.resource_folder)
    args.add_all(ctx.files.srcs + ctx.files.resources)
    ctx.actions.run(
        executable = ctx.file._compiler,
        arguments = [args],
        inputs = depset(ctx.files.srcs + ctx.files.resources, transitive = [jars]),
        outputs = [jar],
        mnemonic = "Javac",
        progress_message = "Compiling %{label}",
        use_default_shell_env = True,
    )
    return jar

_LIBRARY_ATTRS = {
    "deps": attr.label_list(providers = [JarsInfo]),
    "resource_folder": attr.string(default = ".", doc = "Where in the jar `resources` go."),
    "resources": attr.label_list(allow_files = True),
    "srcs": attr.label_list(allow_files = [".java", ".srcjar"]),
    "_compiler": attr.label(default = ":compile_java.sh", allow_single_file = True),
}

def _java_library_impl(ctx):
    jar = _compile(ctx)
    return [
        DefaultInfo(files = depset([jar])),
        JarsInfo(class_path = class_path(ctx.attr.deps, [jar]), sources = ctx.files.srcs),
    ]

java_library = rule(
    implementation = _java_library_impl,
    doc = "Compiles Java into NAME.jar, with every warning an error.",
    attrs = _LIBRARY_ATTRS,
)

def _java_program_impl(ctx):
    jars = class_path(ctx.attr.deps + [ctx.attr._runtime], [_compile(ctx)]).to_list()
    launcher = ctx.actions.declare_file(ctx.label.name)
    ctx.actions.expand_template(
        template = ctx.file._launcher,
        output = launcher,
        is_executable = True,
        substitutions = {
            "@CLASS_PATH@": " ".join([jar.short_path for jar in jars]),
            "@ENVIRONMENT@": " ".join(["%s=%s" % each for each in ctx.attr.environment.items()]),
            "@JAVA@": JDK + "/bin/java",
            "@JVM_FLAGS@": " ".join(ctx.attr.jvm_flags),
            "@LIBTORCH@": ctx.files._libtorch[0].short_path.rpartition("/")[0],
            "@MAIN_CLASS@": ctx.attr.main_class,
            "@WORKSPACE@": ctx.workspace_name,
        },
    )
    runfiles = ctx.runfiles(ctx.files.data + ctx.files._libtorch + jars)
    runfiles = runfiles.merge_all([data[DefaultInfo].default_runfiles for data in ctx.attr.data])
    return [DefaultInfo(executable = launcher, runfiles = runfiles)]

_PROGRAM_ATTRS = _LIBRARY_ATTRS | {
    "data": attr.label_list(allow_files = True),
    "environment": attr.string_dict(),
    "jvm_flags": attr.string_list(),
    "main_class": attr.string(mandatory = True),
    "_launcher": attr.label(default = ":launch_java.sh", allow_single_file = True),
    "_libtorch": attr.label(default = "@jars//:libtorch_files"),
    "_runtime": attr.label(default = "@jars//:slf4j_simple"),
}

java_binary = rule(
    implementation = _java_program_impl,
    doc = "A Java program that can use DJL's PyTorch engine.",
    attrs = _PROGRAM_ATTRS,
    executable = True,
)

_junit_test = rule(implementation = _java_program_impl, attrs = _PROGRAM_ATTRS, test = True)

def java_test(name, srcs, deps, size = "medium", jvm_flags = [], **kwargs):
    """Runs the JUnit 5 tests in `srcs`, in one JVM that checks its JNI calls."""
    _junit_test(
        name = name,
        size = size,
        srcs = srcs,
        main_class = "org.junit.platform.console.ConsoleLauncher",
        jvm_flags = ["-ea", "-Xcheck:jni"] + jvm_flags,
        args = [
            "execute",
            "--disable-banner",
            "--disable-ansi-colors",
            "--fail-if-no-tests",
            "--scan-class-path=%s/%s.jar" % (native.package_name(), name),
        ],
        deps = deps + [Label("@jars//:junit")],
        **kwargs
    )

def _java_docs_impl(ctx):
    library = ctx.attr.library[JarsInfo]
    args = ctx.actions.args()
    args.add_all([JDK, ctx.file._license])
    args.add_joined(library.class_path, join_with = ":")
    args.add_all([ctx.outputs.sources_jar, ctx.outputs.javadoc_jar] + library.sources)
    ctx.actions.run(
        executable = ctx.file._packer,
        arguments = [args],
        inputs = depset(library.sources + [ctx.file._license], transitive = [library.class_path]),
        outputs = [ctx.outputs.sources_jar, ctx.outputs.javadoc_jar],
        mnemonic = "Javadoc",
        use_default_shell_env = True,
    )

java_docs = rule(
    implementation = _java_docs_impl,
    doc = "The sources jar and Javadoc jar of a library whose files lie under src/.",
    attrs = {
        "javadoc_jar": attr.output(mandatory = True),
        "library": attr.label(providers = [JarsInfo]),
        "sources_jar": attr.output(mandatory = True),
        "_license": attr.label(default = "//:LICENSE", allow_single_file = True),
        "_packer": attr.label(default = ":pack_java_docs.sh", allow_single_file = True),
    },
)
