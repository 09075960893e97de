"""What the lessons on language models share: the weights, the model in PyTorch, a chat, and compiling."""
