"""What the user asks about a bundle or a machine: check, bench, doctor and plot."""
