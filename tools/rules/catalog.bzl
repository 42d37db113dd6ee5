"""Lists a folder's files in a header, so that a new file needs no other change."""

def catalog(name, srcs, each, whole):
    """Writes NAME.h.

    Args:
      name: the header's name, with no extension.
      srcs: the files. Each stands for the C++ name that is its own in CamelCase.
      each: a line to write for each file, with `{path}` and `{name}` filled in.
      whole: a line to write in the namespace, with `{names}` filled in.
    """
    names = [src.split("/")[-1].split(".")[0].title().replace("_", "") for src in srcs]
    lines = ["#pragma once", "#include <array>", "#include <variant>"] + [
        each.format(path = native.package_name() + "/" + src, name = names[i])
        for i, src in enumerate(srcs)
    ] + ["namespace gradwire {", whole.format(names = ", ".join(names)), "}"]
    native.genrule(
        name = name + "_header",
        outs = [name + ".h"],
        cmd = "cat >$@ <<'END'\n%s\nEND" % "\n".join(lines),
    )
