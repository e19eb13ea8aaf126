/* The linear assignment problem by shortest augmenting paths, with each scan of the columns in vector code. */
#include <math.h>
#include <stddef.h>
#include <stdlib.h>
#include "lanes.h"

static inline double lesser(double a, double b)
{
    return a < b ? a : b;
}

static inline double lane_minimum(const double *x)
{
    return lesser(lesser(lesser(x[0], x[4]), lesser(x[2], x[6])), lesser(lesser(x[1], x[5]), lesser(x[3], x[7])));
}

/* Give each of m rows a column, at the least total cost. An infinite cost bars a pair. `*solved` is 0 if no finite
   solution was found. With `width` as m rounded up to whole vectors, `reals` has room for (m + 6) * width + LANES
   numbers and `integers` for 2 * width. */
static VECTOR_VOID assign(const double *costs, ptrdiff_t m, double *reals, int64_t *integers, int64_t *column_of,
                          int *solved)
{
    ptrdiff_t width = (m + LANES - 1) / LANES * LANES;
    double *table = reals + -(uintptr_t)reals % sizeof(Lanes) / sizeof(double);
    double *__restrict price = table + m * width, *__restrict open_price = price + width;
    double *__restrict distance = open_price + width, *__restrict settled = distance + width;
    double *__restrict rank = settled + width, *__restrict source = rank + width;
    int64_t *row_of = integers, *scanned = integers + width;
    *solved = 0;
    for (ptrdiff_t j = 0; j < width; j++)
        price[j] = 0, row_of[j] = -1, rank[j] = j;
    for (ptrdiff_t i = 0; i < m; i++) {
        memcpy(table + i * width, costs + i * m, m * sizeof(double));
        for (ptrdiff_t j = m; j < width; j++)
            table[i * width + j] = INFINITY;
    }
    for (ptrdiff_t start = 0; start < m; start++) {
        ptrdiff_t row = start, column, count = 0;
        double offset = 0, nearest;
        for (ptrdiff_t j = 0; j < width; j++)
            distance[j] = INFINITY, open_price[j] = price[j];
        for (;;) {
            /* Among equally near columns, a free one ends the path: the ranks of the others are raised by `width`. */
            const double *__restrict line = table + row * width;
            Lanes least, first;
            EACH_LANE least[lane] = INFINITY, first[lane] = 2 * width;
            for (ptrdiff_t j = 0; j < width; j += LANES)
                EACH_LANE {
                    double through = line[j + lane] - open_price[j + lane] + offset, known = distance[j + lane];
                    source[j + lane] = through < known ? row : source[j + lane];
                    distance[j + lane] = known = through < known ? through : known;
                    least[lane] = known < least[lane] ? known : least[lane];
                }
            nearest = lane_minimum(least);
            if (!(fabs(nearest) < INFINITY))
                return;
            for (ptrdiff_t j = 0; j < width; j += LANES)
                EACH_LANE {
                    double key = distance[j + lane] == nearest ? rank[j + lane] : INFINITY;
                    first[lane] = key < first[lane] ? key : first[lane];
                }
            column = (ptrdiff_t)lane_minimum(first);
            if (column < width)
                break;
            column -= width;
            scanned[count++] = column, settled[column] = nearest;
            distance[column] = INFINITY, open_price[column] = -INFINITY;
            row = row_of[column];
            offset = nearest - (table[row * width + column] - price[column]);
        }
        while (count--)
            price[scanned[count]] += settled[scanned[count]] - nearest;
        rank[column] += width;
        do {
            ptrdiff_t freed = column_of[row = (ptrdiff_t)source[column]];
            row_of[column] = row, column_of[row] = column;
            column = freed;
        } while (row != start);
    }
    *solved = 1;
}

/* For each of `count` items that share the places from `first` to `last`: `share` times the cost of each place from 1
   to m. That is its distance from their middle or, with `is_binary`, whether it lies outside them. */
static VECTOR_VOID price_places(const double *first, const double *last, const double *share, ptrdiff_t count, int m,
                                int is_binary, double *__restrict costs)
{
    for (ptrdiff_t item = 0; item < count; item++, costs += m) {
        double middle = 0.5 * (first[item] + last[item]), reach = 0.5 * (last[item] - first[item]), size = share[item];
        for (int place = 0; place < m; place++) {
            double gap = fabs(middle - (place + 1));
            costs[place] = is_binary ? (gap > reach ? size : 0) : size * gap;
        }
    }
}

/* Each row's mean of |true - predicted|, for ranks from 1 to m. Sums of integers vectorise. */
static VECTOR_VOID mean_distances(const int64_t *truth, const int64_t *predicted, ptrdiff_t n, ptrdiff_t m,
                                  double *__restrict means)
{
    for (ptrdiff_t row = 0; row < n; row++, truth += m, predicted += m) {
        int64_t total = 0;
        for (ptrdiff_t item = 0; item < m; item++)
            total += llabs(truth[item] - predicted[item]);
        means[row] = (double)total / m;
    }
}
