"""Loads Transformers' causal models, traces their steps, and generates text with the engine's decoder."""
