"""What the bounds and the sampler need to know of a sample, from memory or from chunks."""
