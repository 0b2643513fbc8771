#include <stdlib.h>
#include <string.h>

#include "kernels.h"

extern const ss_kernels ss_portable;

#ifdef SS_HAVE_AVX2
extern const ss_kernels ss_avx2;

#ifdef _MSC_VER
#include <intrin.h>

static int runs_avx2(void) {
    const int fma_osxsave_and_avx = 1 << 12 | 1 << 27 | 1 << 28;
    const int avx2 = 1 << 5;
    const unsigned xmm_and_ymm = 1 << 1 | 1 << 2;
    int registers[4];
    /* Past its highest leaf, a processor answers with the bits of another leaf. */
    __cpuid(registers, 0);
    if (registers[0] < 7) return 0;
    __cpuid(registers, 1);
    if ((registers[2] & fma_osxsave_and_avx) != fma_osxsave_and_avx) return 0;
    /* The operating system must save the vector registers. Asking it is legal only with OSXSAVE. */
    if ((_xgetbv(0) & xmm_and_ymm) != xmm_and_ymm) return 0;
    __cpuidex(registers, 7, 0);
    return (registers[1] & avx2) != 0;
}
#else
static int runs_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }
#endif
#endif

#ifdef SS_HAVE_AVX512
extern const ss_kernels ss_avx512;

static int runs_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
}
#endif

#ifdef SS_HAVE_NEON
extern const ss_kernels ss_neon; /* every 64-bit Arm processor runs it */
#endif

const ss_kernels *ss_select(void) {
    const char *wanted = getenv("STRUCTSPARSE_SIMD");
    int any = !wanted || !*wanted;
#ifdef SS_HAVE_AVX512
    if (runs_avx512() && (any || !strcmp(wanted, "avx512"))) return &ss_avx512;
#endif
#ifdef SS_HAVE_AVX2
    if (runs_avx2() && (any || !strcmp(wanted, "avx2"))) return &ss_avx2;
#endif
#ifdef SS_HAVE_NEON
    if (any || !strcmp(wanted, "neon")) return &ss_neon;
#endif
    return any || !strcmp(wanted, "portable") ? &ss_portable : NULL;
}
