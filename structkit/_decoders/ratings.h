/* Vector loops over rows of ratings. */
#include "ranks.h"

/* Ratings on a scale have at most this many distinct values. */
#define MOST_LEVELS 12

/* The distinct values of a row in ascending order, and how many values are at most each. `*count` is 0 if there are
   more than MOST_LEVELS. One vector pass finds a level, which for so few beats any sort. `keys` is scratch. */
static VECTOR_VOID find_levels(const double *__restrict values, ptrdiff_t size, int64_t *__restrict keys,
                               double *levels, ptrdiff_t *ends, ptrdiff_t *count)
{
    /* Minima of integers vectorise, and padding spares them a scalar tail. */
    ptrdiff_t padded = (size + LANES - 1) / LANES * LANES;
    int64_t level = INT64_MAX;
    for (ptrdiff_t at = 0; at < size; at++) {
        keys[at] = ordered_bits(values[at]);
        level = keys[at] < level ? keys[at] : level;
    }
    EACH_LANE keys[size + lane] = INT64_MAX;
    for (ptrdiff_t found = 0; found < MOST_LEVELS; found++) {
        uint64_t gap = UINT64_MAX, bits = level < 0 ? -level | INT64_MIN : level;
        ptrdiff_t end = 0;
        for (ptrdiff_t at = 0; at < padded; at++) {
            /* Keys at or below the level wrap around, to more than any key above it. */
            uint64_t above = (uint64_t)keys[at] - (uint64_t)level - 1;
            gap = above < gap ? above : gap;
            end += keys[at] <= level;
        }
        memcpy(levels + found, &bits, sizeof bits);
        ends[found] = end;
        if (end == size) {
            *count = found + 1;
            return;
        }
        if (end == 4 && found == 3 && size > 2 * MOST_LEVELS) /* no value repeats: hardly a scale */
            break;
        level = (int64_t)((uint64_t)level + gap + 1);
    }
    *count = 0;
}

/* The sum of (rating - the first rating) * (factor - centre). Counting from the first, no offset cancels. */
#define CENTRED_PRODUCT(name, Factor) \
    static VECTOR_VOID name(const double *ratings, const Factor *factors, ptrdiff_t size, double centre, double *sum) \
    { \
        Lanes sums = {0}; \
        ptrdiff_t at = 0; \
        double total = 0; \
        for (; at <= size - LANES; at += LANES) \
            EACH_LANE sums[lane] += (ratings[at + lane] - ratings[0]) * (factors[at + lane] - centre); \
        for (; at < size; at++) \
            total += (ratings[at] - ratings[0]) * (factors[at] - centre); \
        *sum = total + ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7])); \
    }
CENTRED_PRODUCT(product_with_whole, int64_t)
CENTRED_PRODUCT(product_with_real, double)

/* out = (ratings - their mean) * scale. */
static VECTOR_VOID centre_ratings(const double *ratings, ptrdiff_t size, double scale, double *__restrict out)
{
    Lanes sums = {0};
    ptrdiff_t at = 0;
    double mean = 0;
    for (; at <= size - LANES; at += LANES)
        EACH_LANE sums[lane] += ratings[at + lane] - ratings[0];
    for (; at < size; at++)
        mean += ratings[at] - ratings[0];
    mean = (mean + ((sums[0] + sums[4]) + (sums[2] + sums[6])) + ((sums[1] + sums[5]) + (sums[3] + sums[7]))) / size;
    for (at = 0; at < size; at++)
        out[at] = (ratings[at] - ratings[0] - mean) * scale;
}
