"""The import path that a `to_torch` module saved by release 0.1.0 names."""
