"""PyTorch rivals. Each is given an `.npz` and some seconds, and prints a last line of JSON."""
