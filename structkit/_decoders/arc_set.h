/* The screening step of the local search, for all items at once. */
#include <stddef.h>
#include "lanes.h"

/* For each of m items: the margins over it of those ahead of it in `order`, and the most that this sum is at any
   place. Rows are read, and `sums` and `most` written, up to a whole number of vectors. */
static VECTOR_VOID screen_moves(const double *N, ptrdiff_t m, const int32_t *order, double *__restrict held,
                                double *__restrict most, double *__restrict sums)
{
    ptrdiff_t width = (m + LANES - 1) / LANES * LANES;
    for (ptrdiff_t item = 0; item < width; item++)
        sums[item] = most[item] = 0;
    for (ptrdiff_t place = 0; place < m; place++) {
        const double *row = N + order[place] * m;
        held[order[place]] = sums[order[place]];
        for (ptrdiff_t item = 0; item < width; item++) {
            sums[item] += row[item];
            most[item] = sums[item] > most[item] ? sums[item] : most[item];
        }
    }
}
