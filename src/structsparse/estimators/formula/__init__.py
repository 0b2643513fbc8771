"""`formula=` on the estimators. It needs the extra, so it is imported on first use."""
