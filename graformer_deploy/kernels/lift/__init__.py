"""The steps of `lift` around the network as generated code, traced from `pose.geometry`."""
