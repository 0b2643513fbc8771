"""Searches over the penalised fits or the supports: for a radius, and for a number of groups."""
