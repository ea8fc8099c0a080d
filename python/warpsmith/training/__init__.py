"""Cuts a training step into a forward and a backward pass, and shows the two to the judge together."""
