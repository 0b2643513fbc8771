/* The types that a dense matrix's entries may have. */
#ifndef SS_ENTRY_TYPES_H
#define SS_ENTRY_TYPES_H

enum {
    SS_FLOAT64 = 0,
    SS_FLOAT32 = 1,
    SS_BYTE = 4, /* a bit that the next three share */
    SS_INT8 = SS_BYTE,
    SS_UINT8 = SS_BYTE + 1,
    SS_BOOL = SS_BYTE + 2, /* any byte but 0 is 1, as in NumPy */
};

static inline int ss_item_size(int type) { return type & SS_BYTE ? 1 : type == SS_FLOAT32 ? 4 : 8; }

#endif
