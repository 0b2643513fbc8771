"""Data matrices: borrowed from whatever holds them, whole or in chunks."""
