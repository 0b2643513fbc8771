"""Fits on a LinearOperator that is never written out."""
