"""Reads the formats of suites, runs their problems on the workers, and keeps the results."""
