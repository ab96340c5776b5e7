"""The archive on disk: immutable stages, the manifest that names them, and the label log."""
