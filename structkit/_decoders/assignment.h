/* The linear assignment problem by shortest augmenting paths, with each scan of the columns in vector code. */
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include "lanes.h"

/* Offer each open column the path through `row`, having closed the column `last`, and return the key of the nearest.
   Distances are never negative, so they are in the order of their bits, and a minimum of integers vectorises. The last
   bits of a key give way to the column's rank. */
static inline int64_t relax(const double *__restrict line, int64_t row, double offset, int64_t last, int64_t mask,
                            const int64_t *__restrict rank, double *__restrict open_price, double *__restrict distance,
                            int64_t *__restrict source, ptrdiff_t width)
{
    int64_t least = INT64_MAX, bits;
    for (int64_t j = 0; j < width; j++) {
        double price = j == last ? -INFINITY : open_price[j], known = j == last ? INFINITY : distance[j];
        double through = fabs(line[j] - price + offset), shorter = through < known ? through : known;
        source[j] += (row - source[j]) & -(int64_t)(through < known);
        open_price[j] = price, distance[j] = shorter;
        memcpy(&bits, &shorter, sizeof bits);
        bits = (bits & ~mask) | rank[j];
        least = bits < least ? bits : least;
    }
    return least;
}

/* Give each of m rows a column, at the least total cost. An infinite cost bars a pair. `*solved` is 0 if no finite
   solution was found. With `width` as m rounded up to whole vectors, `reals` has room for (m + 4) * width + LANES
   numbers and `integers` for 4 * width + LANES. */
static VECTOR_VOID assign(const double *costs, ptrdiff_t m, double *reals, int64_t *integers, int64_t *column_of,
                          int *solved)
{
    ptrdiff_t width = (m + LANES - 1) / LANES * LANES;
    double *table = reals + -(uintptr_t)reals % sizeof(Lanes) / sizeof(double), *price = table + m * width;
    double *open_price = price + width, *distance = open_price + width, *settled = distance + width;
    int64_t *rank = integers + -(uintptr_t)integers % sizeof(Lanes) / sizeof(int64_t), *source = rank + width;
    int64_t *row_of = source + width, *closed = row_of + width, taken = 1;
    /* Among equally near columns a free one comes first, since it ends the path. */
    while (taken < width)
        taken *= 2;
    *solved = 0;
    for (ptrdiff_t j = 0; j < width; j++)
        price[j] = 0, rank[j] = j, source[j] = 0;
    /* A path whose length overflowed would pass for a barred one, so the costs are scaled down. */
    for (ptrdiff_t i = 0; i < m; i++) {
        for (ptrdiff_t j = 0; j < m; j++)
            table[i * width + j] = costs[i * m + j] / 16;
        for (ptrdiff_t j = m; j < width; j++)
            table[i * width + j] = INFINITY;
    }
    for (ptrdiff_t start = 0; start < m; start++) {
        ptrdiff_t row = start, column = -1, count = 0;
        double offset = -INFINITY, nearest;
        for (ptrdiff_t j = 0; j < width; j++)
            distance[j] = INFINITY, open_price[j] = price[j];
        for (ptrdiff_t j = 0; j < m; j++)
            offset = price[j] - table[row * width + j] > offset ? price[j] - table[row * width + j] : offset;
        for (;;) {
            const double *line = table + row * width;
            int64_t key = relax(line, row, offset, column, 2 * taken - 1, rank, open_price, distance, source, width);
            column = key & (taken - 1), nearest = distance[column];
            if (!(nearest < INFINITY))
                return;
            if (!(key & taken))
                break;
            closed[count++] = column, settled[column] = nearest, row = row_of[column];
            offset = nearest - (table[row * width + column] - price[column]);
        }
        while (count--)
            price[closed[count]] += settled[closed[count]] - nearest;
        rank[column] += taken;
        do {
            ptrdiff_t freed = column_of[row = source[column]];
            row_of[column] = row, column_of[row] = column;
            column = freed;
        } while (row != start);
    }
    *solved = 1;
}
