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

/* Rows up to this long are ranked sooner by comparing all pairs than by a call to sort them. */
#define FEW_KEYS 24

static inline VECTOR_VOID count_ranks(const double *__restrict keys, ptrdiff_t m, double sign, int64_t *ranks)
{
    int64_t bits[FEW_KEYS] = {0}, counts[FEW_KEYS];
    ptrdiff_t width = (m + LANES - 1) / LANES * LANES;
    for (ptrdiff_t a = 0; a < m; a++)
        bits[a] = ordered_bits(sign * keys[a]);
    for (ptrdiff_t a = 0; a < width; a++)
        counts[a] = 1;
    for (ptrdiff_t b = 0; b < m; b++)
        for (ptrdiff_t a = 0; a < width; a++)
            counts[a] += bits[b] - (b < a) < bits[a];
    memcpy(ranks, counts, m * sizeof(int64_t));
}

static inline VECTOR_VOID pack_keys(const double *__restrict keys, ptrdiff_t m, double sign, int64_t mask,
                             int64_t *__restrict packed)
{
    for (ptrdiff_t column = 0; column < m; column++)
        packed[column] = (ordered_bits(sign * keys[column]) & ~mask) | column;
}
