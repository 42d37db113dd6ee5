"""Finds the headers that a library's users may include."""

def _headers_impl(ctx):
    return [DefaultInfo(files = ctx.attr.library[CcInfo].compilation_context.headers)]

headers = rule(
    implementation = _headers_impl,
    doc = "The headers of a C++ library, and of all that it depends on.",
    attrs = {"library": attr.label(providers = [CcInfo])},
)
