/* Floats as integers of the same order, whose minima vectorise and whose last bits can be borrowed. */
#pragma once
#include <stddef.h>
#include "lanes.h"

/* An integer in the order of the keys. NaN counts as infinity, and the two zeros are equal. */
static inline int64_t ordered_bits(double key)
{
    int64_t bits;
    memcpy(&bits, &key, sizeof bits);
    int64_t size = bits & INT64_MAX;
    return size > 0x7ff0000000000000 ? 0x7ff0000000000000 : bits < 0 ? -size : size;
}

static inline VECTOR_VOID pack_keys(const double *__restrict keys, ptrdiff_t m, double sign, int64_t mask,
                             int64_t *__restrict packed)
{
    for (ptrdiff_t column = 0; column < m; column++)
        packed[column] = (ordered_bits(sign * keys[column]) & ~mask) | column;
}
