/* The screening step of the local search, for all items at once. */
#include <stddef.h>
#include "lanes.h"

#define CHUNK (2 * LANES)

/* For each of m >= CHUNK items: the margins over it of those ahead of it in `order`, and the most that this sum can be
   at any place. */
static VECTOR_VOID screen_moves(const double *__restrict N, ptrdiff_t m, const int32_t *__restrict order,
                                double *__restrict held, double *__restrict most)
{
    for (ptrdiff_t first = 0; first < m; first += CHUNK) {
        /* The last chunk overlaps the one before. */
        ptrdiff_t start = first < m - CHUNK ? first : m - CHUNK;
        Lanes gain = {0}, own = {0}, best = {0}, gain2 = {0}, own2 = {0}, best2 = {0};
        for (ptrdiff_t place = 0; place < m; place++) {
            const double *row = N + order[place] * m + start;
            int64_t offset = order[place] - start;
            EACH_LANE {
                gain[lane] += row[lane], gain2[lane] += row[LANES + lane];
                own[lane] = offset == lane ? gain[lane] : own[lane];
                own2[lane] = offset == LANES + lane ? gain2[lane] : own2[lane];
                best[lane] = gain[lane] > best[lane] ? gain[lane] : best[lane];
                best2[lane] = gain2[lane] > best2[lane] ? gain2[lane] : best2[lane];
            }
        }
        memcpy(held + start, own, sizeof own), memcpy(held + start + LANES, own2, sizeof own);
        memcpy(most + start, best, sizeof own), memcpy(most + start + LANES, best2, sizeof own);
    }
}
