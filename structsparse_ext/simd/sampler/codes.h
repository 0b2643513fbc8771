/* From a hash to the buckets and signs that it names. */
#ifndef SS_CODES_H
#define SS_CODES_H

#include "../compiler.h"
#include "table.h"

/* The code of a row with these bits. A pair of rows has the xor of theirs. */
static inline ss_code ss_code_of(uint64_t bits, uint64_t size) {
    ss_code code;
    uint64_t signs = 0;
    UNROLL for (int b = 0; b < SS_BLOCKS; b++, bits >>= 16) {
        code.bucket[b] = (uint16_t)((bits & (size - 1)) * 8);
        signs |= (bits >> 15 & 1) << b;
    }
    code.signs = (uint16_t)(SS_BLOCKS * signs);
    return code;
}

/* The sign and the bucket of one block, as a hash has them in its lowest 16 bits. */
static inline uint64_t ss_bits_of(ss_code code, int block) {
    return code.bucket[block] / 8 | (code.signs / SS_BLOCKS >> block & 1) << 15;
}

#endif
