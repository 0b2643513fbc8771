"""The compiled block solver; docs/architecture.md follows a fit through its modules."""
