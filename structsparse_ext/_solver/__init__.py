"""The compiled block solver; docs/appendix/architecture.md follows a fit through its modules."""
