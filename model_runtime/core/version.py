"""The release's version, which `metadata.txt` must repeat."""

VERSION = "0.4.0"
