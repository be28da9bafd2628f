"""Running bundles: the Lifter, and one runner for each backend."""
