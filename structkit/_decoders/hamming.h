/* Passes over votes, written so that memory is their limit. */
#include <Python.h>
#include <math.h>
#include <stddef.h>
#include "lanes.h"

/* From this many votes on, vector code repays the merging of its lanes. */
#define MANY_VOTES 32
#define BYTE_SHIFT(byte) (PY_LITTLE_ENDIAN ? 8 * (byte) : 56 - 8 * (byte))

/* `votes` has q rows of m votes and their total. A label is chosen if it has more than half. */
static VECTOR_VOID choose_majority(const double *__restrict votes, uint8_t *__restrict chosen, ptrdiff_t q, ptrdiff_t m)
{
    for (; q; q--, votes += m + 1, chosen += m) {
        double half = 0.5 * votes[m];
        /* Whole words spare short rows a scalar tail. They spill into later rows, which then overwrite them. */
        if ((q - 1) * m >= LANES)
            for (ptrdiff_t first = 0; first < m; first += LANES) {
                uint64_t word = 0;
                EACH_LANE word |= (uint64_t)(votes[first + lane] > half) << BYTE_SHIFT(lane);
                memcpy(chosen + first, &word, sizeof word);
            }
        else
            for (ptrdiff_t label = 0; label < m; label++)
                chosen[label] = votes[label] > half;
    }
}

/* For one such row: how far each label's vote is from the vote against it, and the sum of the smaller of the two. */
static VECTOR_VOID find_margins(const double *__restrict votes, ptrdiff_t m, double *__restrict margins, double *risk)
{
    Lanes sums = {0};
    double total = votes[m], sum = 0;
    ptrdiff_t label = 0;
    for (; label + LANES <= m; label += LANES)
        EACH_LANE {
            double vote = votes[label + lane], against = total - vote;
            margins[label + lane] = fabs(vote - against);
            sums[lane] += vote < against ? vote : against;
        }
    for (; label < m; label++) {
        double vote = votes[label], against = total - vote;
        margins[label] = fabs(vote - against);
        sum += vote < against ? vote : against;
    }
    EACH_LANE sum += sums[lane];
    *risk = sum;
}

/* Where the first of the largest votes stands, among more than LANES. */
static VECTOR_VOID first_of_many(const double *__restrict votes, ptrdiff_t start, ptrdiff_t stop, int64_t *winner)
{
    ptrdiff_t tail = stop - LANES, first = start;
    Lanes tops;
    EACH_LANE tops[lane] = votes[tail + lane];
    for (ptrdiff_t next = start; next < tail; next += LANES)
        EACH_LANE tops[lane] = votes[next + lane] > tops[lane] ? votes[next + lane] : tops[lane];
    /* Only a lane that holds the top need be searched, and it has every LANES-th vote before the tail. */
    double top = tops[0];
    for (int lane = 1; lane < LANES; lane++)
        top = tops[lane] > top ? tops[lane] : top;
    int holders = 0, holder = 0;
    for (int lane = 0; lane < LANES; lane++) {
        holders += tops[lane] == top;
        holder = tops[lane] == top ? lane : holder;
    }
    if (holders == 1) {
        ptrdiff_t best = tail + holder;
        for (first += (tail - start - 1) / LANES * LANES + holder; first >= start; first -= LANES)
            best = votes[first] < top ? best : first;
        *winner = best;
        return;
    }
    while (first < stop - 1 && votes[first] != top)
        first++;
    *winner = first;
}
