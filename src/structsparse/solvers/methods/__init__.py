"""The ways to minimise; `route` chooses among them."""
