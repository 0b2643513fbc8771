"""Sign vectors, and the order in which the sampler visits the columns."""
