"""The generator of the fused kernels: one walk of the network, over CPU tiles or GPU tiles."""
