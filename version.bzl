"""The one place that the version is written."""

VERSION = "0.1.0"
