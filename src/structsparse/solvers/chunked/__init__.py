"""Fits on Dask arrays by Newton steps, with one pass over the chunks for each."""
