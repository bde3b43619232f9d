"""How tensors get from one replica to the others."""
