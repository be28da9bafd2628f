"""The CUDA layer under the fused and TensorRT runners. It needs the driver, and no torch."""
