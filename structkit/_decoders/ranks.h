/* Vector loops that rank the keys of a row. Floats become integers of the same order, whose comparisons vectorise. */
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

#define MOST_COUNTED 64

/* Ranks from 1, by comparing all pairs of up to MOST_COUNTED keys. Equal keys keep their order. */
static inline VECTOR_VOID count_ranks(const double *__restrict keys, ptrdiff_t m, double sign, int64_t *ranks)
{
    int64_t bits[MOST_COUNTED], counts[MOST_COUNTED];
    ptrdiff_t width = (m + LANES - 1) / LANES * LANES;
    for (ptrdiff_t a = 0; a < width; a++)
        bits[a] = 0, counts[a] = 1;
    for (ptrdiff_t a = 0; a < m; a++)
        bits[a] = ordered_bits(sign * keys[a]);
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

/* Whether each of n rows holds each of 1..m, for m <= 64: its m ranks must set the m lowest bits of a word. */
static inline VECTOR_VOID fill_words(const int64_t *ranks, ptrdiff_t n, ptrdiff_t m, int *complete)
{
    uint64_t full = UINT64_MAX >> (64 - m), word = full;
    for (; n && word == full; n--, ranks += m) {
        word = 0;
        for (ptrdiff_t item = 0; item < m; item++) {
            uint64_t bit = (uint64_t)ranks[item] - 1;
            word |= (uint64_t)(bit < 64) << (bit & 63);
        }
    }
    *complete = word == full;
}
