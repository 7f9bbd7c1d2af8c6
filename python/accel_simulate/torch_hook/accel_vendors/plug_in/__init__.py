"""What torch_mlu and torch_musa have in common. Each one's `__all__` is in both."""
