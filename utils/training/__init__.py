"""The PyTorch side of check_training.py."""
