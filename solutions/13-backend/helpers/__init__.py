"""What the project hands to its builder: the bridge to PyTorch, models to try, and tools to measure with."""
