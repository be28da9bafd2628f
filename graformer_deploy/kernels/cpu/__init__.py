"""The fused kernel for CPUs: one pose at a time, with a row for each joint and a lane for each channel."""
