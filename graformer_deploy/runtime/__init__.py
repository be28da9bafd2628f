"""Running bundles: one runner for each backend."""
