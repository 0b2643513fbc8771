"""What can be read from a fit: its deviance, degrees of freedom, information criteria, summary and refit."""
