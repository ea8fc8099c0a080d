"""A differential fuzzer for the torch.compile backend. `python -m fuzz.differential --help` says how to run it."""
