"""Turns PyTorch code into the graphs that the engine takes."""
