"""The machine: writing files whole, the processor, and where the built-in models are."""
