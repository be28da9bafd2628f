"""A PTX interpreter (ptx/) behind a strict stand-in for NVIDIA's driver (driver/), for tests on machines with no GPU.

It checks values, bounds, alignment, uninitialised shared memory, missing barriers and the driver's rules for streams
and graphs. Its times mean nothing. Where there is a real GPU, the `gpu` fixture gives that instead.
"""
