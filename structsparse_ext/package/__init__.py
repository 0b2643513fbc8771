"""Compiled arithmetic of structsparse."""
