"""Runs Triton kernels, and Python code that was written for a GPU, on the simulator."""
