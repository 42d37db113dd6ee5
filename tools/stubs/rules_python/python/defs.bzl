"""The native Python rules, under the names that Bazel's own packages load."""

def py_binary(**kwargs):
    native.py_binary(**kwargs)

def py_test(**kwargs):
    native.py_test(**kwargs)
