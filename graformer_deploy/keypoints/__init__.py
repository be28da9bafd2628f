"""What surrounds the network: detector files, joint layouts, tracks and smoothing."""
