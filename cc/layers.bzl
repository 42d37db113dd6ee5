"""The order of the C++ packages. Each may depend only on those before it."""

_LAYERS = [
    "base",
    "kernels",
    "tensor",
    "engine",
    "device",
    "codec",
    "optim",
    "table",
    "checkpoint",
    "plan",
    "local",
    "algorithm",
    "server",
    "client",
    "worker",
    "accounting",
    "privacy",
    "federated",
    "rpc",
    "experiment",
    "jni",
    "cli",
    "sim",
]

def later_layers():
    """Returns the visibility of the calling package's libraries."""
    later = _LAYERS[_LAYERS.index(native.package_name().removeprefix("cc/")) + 1:]
    return ["//cc/%s:__pkg__" % layer for layer in later] + [
        "//cc:__pkg__",
        "//cc/testing:__pkg__",
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ]
