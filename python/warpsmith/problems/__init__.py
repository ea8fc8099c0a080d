"""Reads what a user wants computed, and on which inputs."""
