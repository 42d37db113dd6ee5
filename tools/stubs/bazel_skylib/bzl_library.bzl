"""Bazel's own packages declare bzl_library targets, which no build here needs."""

def bzl_library(**_kwargs):
    pass
