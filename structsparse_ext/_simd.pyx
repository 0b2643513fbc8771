"""The only module that is linked with the C kernels. The others call them through the table of `select_kernels`."""

cdef extern from "kernels.h" nogil:
    const ss_kernels* ss_select()


cdef const ss_kernels* selected = ss_select()
if selected == NULL:
    raise ImportError("STRUCTSPARSE_SIMD must be 'portable', or 'avx2', 'avx512' or 'neon' on a CPU that has it")


cdef const ss_kernels* select_kernels() noexcept nogil:
    return selected
