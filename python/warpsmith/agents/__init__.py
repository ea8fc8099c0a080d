"""The search by language models and coding agents. Importing it does not import PyTorch."""
