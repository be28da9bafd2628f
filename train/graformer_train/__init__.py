"""Training and evaluating GraFormer."""
