# Only C functions: see cython_api.pxd.
