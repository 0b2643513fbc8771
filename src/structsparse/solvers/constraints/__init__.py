"""Fits under a limit in place of a penalty: on the norm, or on the number of groups."""
