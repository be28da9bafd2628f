"""GraFormer in PyTorch: the trainable network, its checkpoints and its folded form."""
