/* The few smallest values of a row, in little more than the time that reading it takes. */
#pragma once
#include <math.h>
#include <stddef.h>
#include "lanes.h"

#define STRIPES (2 * LANES)
#if defined(__GNUC__) && !defined(__clang__)
#define EACH_STRIPE _Pragma("GCC unroll 4") for (int stripe = 0; stripe < STRIPES; stripe++)
#else
#define EACH_STRIPE for (int stripe = 0; stripe < STRIPES; stripe++)
#endif

/* Put a value among the `*count` in ascending order, of which `k` are kept. It goes after its equals. */
static inline void keep_if_small(double value, int64_t position, ptrdiff_t k, ptrdiff_t *count, int64_t *positions,
                                 double *least)
{
    value = value < INFINITY ? value : INFINITY;
    if (*count == k && value >= least[k - 1])
        return;
    ptrdiff_t slot = *count < k ? (*count)++ : k - 1;
    for (; slot && value < least[slot - 1]; slot--)
        least[slot] = least[slot - 1], positions[slot] = positions[slot - 1];
    least[slot] = value, positions[slot] = position;
}

/* For q rows: the 1 <= k <= width smallest values, in order, and where they stand. Ties go to the first, and NaN
   counts as infinity. `*finite` says whether every value was finite. */
static VECTOR_VOID select_smallest(const double *__restrict values, ptrdiff_t q, ptrdiff_t width, ptrdiff_t k,
                                   int64_t *__restrict positions, double *__restrict least, int *finite)
{
    double zeros[STRIPES] = {0}, zero = 0;
    ptrdiff_t striped = k <= STRIPES && width >= 2 * STRIPES ? width - width % STRIPES : 0;
    for (; q; q--, values += width, positions += k, least += k) {
        ptrdiff_t count = 0;
        if (striped) {
            /* A stripe is every STRIPES-th value. Only the k stripes of least minimum need a second look. */
            double minima[STRIPES], beaten[STRIPES] = {0}, bound = -INFINITY;
            int chosen[STRIPES], n_chosen = 0;
            EACH_STRIPE minima[stripe] = INFINITY;
            for (const double *next = values; next < values + striped; next += STRIPES)
                EACH_STRIPE {
                    minima[stripe] = next[stripe] < minima[stripe] ? next[stripe] : minima[stripe];
                    zeros[stripe] += 0 * next[stripe];
                }
            for (int other = 0; other < STRIPES; other++)
                EACH_STRIPE beaten[stripe] += minima[other] < minima[stripe] ? 1 : 0;
            for (int stripe = 0; stripe < STRIPES; stripe++) {
                chosen[n_chosen] = stripe;
                n_chosen += beaten[stripe] < k;
            }
            for (int i = 0; i < n_chosen; i++)
                bound = minima[chosen[i]] > bound ? minima[chosen[i]] : bound;
            for (ptrdiff_t first = 0; first < striped; first += STRIPES)
                for (int i = 0; i < n_chosen; i++)
                    if (!(values[first + chosen[i]] > bound))
                        keep_if_small(values[first + chosen[i]], first + chosen[i], k, &count, positions, least);
        }
        for (ptrdiff_t position = striped; position < width; position++) {
            zero += 0 * values[position];
            keep_if_small(values[position], position, k, &count, positions, least);
        }
    }
    EACH_STRIPE zero += zeros[stripe];
    *finite = zero == 0;
}
