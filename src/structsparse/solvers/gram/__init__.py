"""Least squares through the cross products of X and y, instead of their rows."""
