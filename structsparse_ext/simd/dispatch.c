#include <stdlib.h>
#include <string.h>

#include "kernels.h"

extern const ss_kernels ss_portable;

#ifdef SS_HAVE_AVX2
extern const ss_kernels ss_avx2;

#ifdef _MSC_VER
#include <intrin.h>

static int runs_avx2(void) {
    const int fma_and_xsave = 1 << 12 | 1 << 27;
    int basic[4], extended[4];
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    return (basic[2] & fma_and_xsave) == fma_and_xsave && (_xgetbv(0) & 6) == 6 && extended[1] & 1 << 5;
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
