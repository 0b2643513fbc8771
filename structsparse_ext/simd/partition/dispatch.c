#include <string.h>

#include "table.h"

extern const ss_partition_kernels ss_partition_portable, ss_partition_avx2, ss_partition_avx512, ss_partition_neon;

const ss_partition_kernels *ss_partition_for(const char *name) {
#ifdef SS_HAVE_AVX512
    if (!strcmp(name, "avx512")) return &ss_partition_avx512;
#endif
#ifdef SS_HAVE_AVX2
    if (!strcmp(name, "avx2")) return &ss_partition_avx2;
#endif
#ifdef SS_HAVE_NEON
    if (!strcmp(name, "neon")) return &ss_partition_neon;
#endif
    return &ss_partition_portable;
}
