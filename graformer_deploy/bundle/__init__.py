"""A compiled model on disk: its config, its manifest and its directory."""
