/* Exact F-beta decoding of LANES queries at once. Sizes are tried SIZES at a time, with no branch on a score. */
#include <stddef.h>
#include "lanes.h"

#define SIZES 4

static inline void put_in_order(double *__restrict high, double *__restrict low)
{
    EACH_LANE {
        double first = high[lane], second = low[lane];
        high[lane] = first > second ? first : second;
        low[lane] = second > first ? first : second;
    }
}

/* `votes` is [label][group], with one group per true size, and `shares[size * groups + group]` weighs a vote for
 * sizes up to m + SIZES. `network` holds the pairs of a sorting network. `gains` comes in as the empty set's.
 * `scratch` has SIZES * m + groups rows. `chosen[label]` becomes 1 or 0. */
static VECTOR_VOID decode_lanes(
    ptrdiff_t m, ptrdiff_t groups, const double *shares, const int64_t *network, ptrdiff_t comparisons,
    Lanes *__restrict votes, double *__restrict gains, Lanes *__restrict scratch, Lanes *__restrict chosen)
{
    Lanes *scores = scratch, *by_group = scratch + SIZES * m;
    int64_t sizes[LANES] = {0};
    for (ptrdiff_t group = 0; group < groups; group++) {
        Lanes positive = {0};
        for (Lanes *vote = votes + group; vote < votes + m * groups; vote += groups)
            EACH_LANE positive[lane] += (*vote)[lane] > 0 ? (*vote)[lane] : 0;
        EACH_LANE by_group[group][lane] = positive[lane];
    }
    for (ptrdiff_t first = 1; first <= m; first += SIZES) {
        const double *share = shares + first * groups;
        /* No set of this size or more gains more than all positive votes do. */
        Lanes ceiling = {0};
        int64_t open = 0;
        for (ptrdiff_t group = 0; group < groups; group++)
            EACH_LANE ceiling[lane] += by_group[group][lane] * share[group];
        EACH_LANE open += ceiling[lane] > gains[lane];
        if (!open)
            break;
        for (ptrdiff_t label = 0; label < m; label++) {
            Lanes total[SIZES] = {{0}};
            for (ptrdiff_t group = 0; group < groups; group++)
                for (int step = 0; step < SIZES; step++)
                    EACH_LANE total[step][lane] += votes[label * groups + group][lane] * share[step * groups + group];
            for (int step = 0; step < SIZES; step++)
                EACH_LANE scores[SIZES * label + step][lane] = total[step][lane];
        }
        for (const int64_t *pair = network; pair < network + 2 * comparisons; pair += 2) {
            Lanes *high = scores + SIZES * pair[0], *low = scores + SIZES * pair[1];
            for (int step = 0; step < SIZES; step++)
                put_in_order(high[step], low[step]);
        }
        for (ptrdiff_t size = first; size < first + SIZES && size <= m; size++) {
            Lanes total = {0};
            for (ptrdiff_t label = 0; label < size; label++)
                EACH_LANE total[lane] += scores[SIZES * label + size - first][lane];
            EACH_LANE sizes[lane] += (size - sizes[lane]) & -(int64_t)(total[lane] > gains[lane]);
            EACH_LANE gains[lane] = total[lane] > gains[lane] ? total[lane] : gains[lane];
        }
    }
    /* Sorting lost the labels, so score them again, each lane at its best size, and count who is ahead. */
    for (ptrdiff_t group = 0; group < groups; group++)
        EACH_LANE by_group[group][lane] = shares[sizes[lane] * groups + group];
    for (ptrdiff_t label = 0; label < m; label++) {
        Lanes total = {0};
        for (ptrdiff_t group = 0; group < groups; group++)
            EACH_LANE total[lane] += votes[label * groups + group][lane] * by_group[group][lane];
        EACH_LANE scores[label][lane] = total[lane];
    }
    for (ptrdiff_t label = 0; label < m; label++) {
        int64_t ahead[LANES] = {0};
        for (ptrdiff_t other = 0; other < label; other++)
            EACH_LANE ahead[lane] += scores[other][lane] >= scores[label][lane];
        for (ptrdiff_t other = label + 1; other < m; other++)
            EACH_LANE ahead[lane] += scores[other][lane] > scores[label][lane];
        EACH_LANE chosen[label][lane] = ahead[lane] < sizes[lane] ? 1.0 : 0.0;
    }
}
