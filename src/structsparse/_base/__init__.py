"""Argument checks, threads and printing: what every other module uses."""
