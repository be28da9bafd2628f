"""The fused kernel for NVIDIA GPUs: a pose to a warp, with its activations in tensor-core fragments."""
