"""Gives a problem to the tuner, and makes its result callable and exportable."""
