# Only C functions, which cython_api.pxd declares. Cython exports each in a capsule.
__pyx_capi__: dict[str, object]
