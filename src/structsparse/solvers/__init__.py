"""The engine. It takes arrays and returns arrays, and knows nothing of `Fit`; `route` chooses the solver."""
