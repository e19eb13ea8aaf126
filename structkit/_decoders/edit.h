/* Edit distances from one string z to a block of LANES anchors, and from every string one edit away from z.
 *
 * `symbols[j]` holds the anchors, padded to `m` with -1: a symbol that matches none and is free to skip. Each code is
 * split at bit 15, so that comparisons have the width of the distances. */
#include <stddef.h>

#define LANES 32
#include "lanes.h"

#if defined(__GNUC__) && !defined(__clang__)
#define EACH_ANCHOR _Pragma("GCC ivdep") EACH_LANE
#define INLINED static inline __attribute__((always_inline))
#else
#define EACH_ANCHOR EACH_LANE
#define INLINED static inline
#endif

typedef int16_t Row[LANES];
typedef struct { Row low, high; } Symbols;

INLINED int16_t least(int16_t first, int16_t second) { return first < second ? first : second; }

INLINED ptrdiff_t code(const Symbols *symbols, int lane) { return symbols->high[lane] << 15 | symbols->low[lane]; }

/* The next row of the table, once `symbol` joins z. `step` is 1 for prefixes and -1 for suffixes, and the pointers
 * are at the empty one. `row` may be `before`. */
INLINED void next_row(ptrdiff_t m, ptrdiff_t step, const Symbols *symbols, int32_t symbol, Row *before, Row *row)
{
    Row diagonal, left;
    int16_t low = symbol & 32767, high = symbol >> 15;
    EACH_ANCHOR diagonal[lane] = before[0][lane];
    EACH_ANCHOR row[0][lane] = left[lane] = diagonal[lane] + 1;
    for (ptrdiff_t j = 1; j <= m; j++) {
        const Symbols *theirs = symbols + (step > 0 ? j - 1 : -j);
        EACH_ANCHOR {
            int16_t above = before[j * step][lane], skip = theirs->high[lane] >= 0;
            int16_t differs = (int16_t)((theirs->low[lane] ^ low) | (theirs->high[lane] ^ high)) != 0;
            left[lane] = least(least(above + 1, diagonal[lane] + differs), left[lane] + skip);
            diagonal[lane] = above;
            row[j * step][lane] = left[lane];
        }
    }
}

INLINED void first_row(ptrdiff_t m, ptrdiff_t step, const Symbols *symbols, Row *row)
{
    EACH_ANCHOR row[0][lane] = 0;
    for (ptrdiff_t j = 1; j <= m; j++)
        EACH_ANCHOR row[j * step][lane] = row[(j - 1) * step][lane] + (symbols[step > 0 ? j - 1 : -j].high[lane] >= 0);
}

/* Positions of z per group. Each has two slots, an insertion before it and a substitution, so a group has 16 bits. */
#define GROUP 8

/* Add the weighted distances to eight running sums. */
INLINED void add_weighted(
    const double *__restrict weights, const int16_t *__restrict distances, double *__restrict sums)
{
    double terms[LANES];
    EACH_ANCHOR terms[lane] = weights[lane] * distances[lane];
    for (int lane = 0; lane < 8; lane++)
        sums[lane] += (terms[lane] + terms[lane + 8]) + (terms[lane + 16] + terms[lane + 24]);
}

/* Leave the distances in `row[m]`, and add them to `sums` if there are `weights`. */
static VECTOR_VOID block_distances(
    ptrdiff_t m, const Symbols *symbols, ptrdiff_t length, const int32_t *z, Row *row, const double *weights,
    double *sums)
{
    first_row(m, 1, symbols, row);
    for (ptrdiff_t i = 0; i < length; i++)
        next_row(m, 1, symbols, z[i], row, row);
    if (weights)
        add_weighted(weights, row[m], sums);
}

/* The columns of a row of prefixes through which some anchor is within 1 of its distance to z. No other column can
 * bring an edit of z as near to an anchor as z is, so the rest of the table is never formed. */
typedef struct { ptrdiff_t low, high; } Band;

INLINED int is_near(const int16_t *prefix, const int16_t *suffix, const int16_t *limits)
{
    int16_t found = 0;
    EACH_ANCHOR found |= (int16_t)(prefix[lane] + suffix[lane]) <= limits[lane];
    return found;
}

INLINED void widen(const Symbols *symbols, Row *prefix, Band *band)
{
    ptrdiff_t j = band->high++;
    EACH_ANCHOR prefix[j + 1][lane] = prefix[j][lane] + (symbols[j].high[lane] >= 0);
}

INLINED void fit_band(ptrdiff_t m, const Symbols *symbols, Row *prefix, Row *suffix, const int16_t *limits, Band *band)
{
    while (band->high < m && is_near(prefix[band->high], suffix[band->high], limits))
        widen(symbols, prefix, band);
    while (band->low < band->high && !is_near(prefix[band->low], suffix[band->low], limits))
        band->low++;
    /* One column more is kept, which the next row's diagonal step reaches. */
    while (band->high > band->low + 1 && !is_near(prefix[band->high - 1], suffix[band->high - 1], limits)
           && !is_near(prefix[band->high], suffix[band->high], limits))
        band->high--;
}

/* Put a new symbol between a prefix and a suffix of z, which is at distance `own`. `joined` gets the distance with
 * nothing between them. If the symbol is in no anchor the distance is `foreign`; it is 1 less for symbol `j` of an
 * anchor if `hits[j]` gets `bit`. */
INLINED void bridge(
    Band band, Row *prefix, Row *suffix, const int16_t *own, int16_t bit, int16_t *joined, int16_t *foreign, Row *hits)
{
    Row direct, best;
    EACH_ANCHOR best[lane] = own[lane];
    EACH_ANCHOR direct[lane] = least(own[lane] + 1, prefix[band.high][lane] + suffix[band.high][lane]);
    for (ptrdiff_t j = band.low; j < band.high; j++)
        EACH_ANCHOR {
            direct[lane] = least(direct[lane], prefix[j][lane] + suffix[j][lane]);
            best[lane] = least(best[lane], prefix[j][lane] + suffix[j + 1][lane]);
        }
    EACH_ANCHOR best[lane] = least(best[lane], direct[lane]);
    for (ptrdiff_t j = band.low; j < band.high; j++)
        EACH_ANCHOR hits[j][lane] |= (int16_t)(prefix[j][lane] + suffix[j + 1][lane]) == best[lane] ? bit : 0;
    EACH_ANCHOR joined[lane] = direct[lane];
    EACH_ANCHOR foreign[lane] = best[lane] + 1;
}

/* Add this block's share to the risks of all single edits.
 *
 * `sums[i]` has four sets of eight: z itself, a foreign insertion, the deletion and a foreign substitution at `i`.
 * `savings[i / GROUP][symbol][slot]` is what that symbol saves over a foreign one. `bits[byte]` is a byte as eight
 * zeros and ones. `seen` holds a zero per symbol. `table` has (length + 3) * (m + 1) rows. */
static VECTOR_VOID block_edits(
    ptrdiff_t m, const Symbols *symbols, const double *weights, ptrdiff_t length, const int32_t *z, ptrdiff_t a,
    const double *bits, uint16_t *seen, Row *table, double *sums, double *savings)
{
    Row *prefix = table, *hits = table + m + 1, *suffixes = hits + m + 1, joined, foreign, limits;
    first_row(m, -1, symbols + m, suffixes + length * (m + 1) + m);
    for (ptrdiff_t i = length - 1; i >= 0; i--)
        next_row(m, -1, symbols + m, z[i], suffixes + (i + 1) * (m + 1) + m, suffixes + i * (m + 1) + m);
    int16_t *own = suffixes[0];
    Band band = {0, 0};
    EACH_ANCHOR limits[lane] = weights[lane] == 0 ? -1 : own[lane] + 1;
    EACH_ANCHOR prefix[0][lane] = 0;
    memset(hits, 0, m * sizeof(Row));
    for (ptrdiff_t first = 0; first <= length; first += GROUP, savings += a * 2 * GROUP) {
        Band all = band;
        for (ptrdiff_t i = first; i < first + GROUP && i <= length; i++) {
            fit_band(m, symbols, prefix, suffixes + i * (m + 1), limits, &band);
            all.high = band.high > all.high ? band.high : all.high;
            for (int replaces = 0; replaces <= (i < length); replaces++) {
                int16_t bit = (int16_t)(1 << (2 * (i - first) + replaces));
                bridge(band, prefix, suffixes + (i + replaces) * (m + 1), own, bit, joined, foreign, hits);
                if (replaces || !i)
                    add_weighted(weights, joined, sums + 32 * i + 16 * replaces);
                add_weighted(weights, foreign, sums + 32 * i + 16 * replaces + 8);
            }
            if (i < length)
                next_row(band.high - band.low, 1, symbols + band.low, z[i], prefix + band.low, prefix + band.low);
        }
        for (int lane = 0; lane < LANES; lane++) {
            double weight = weights[lane];
            ptrdiff_t start = all.low, stop = weight == 0 ? start : all.high;
            while (stop > start && (!hits[stop - 1][lane] || symbols[stop - 1].high[lane] < 0))
                stop--;
            while (start < stop && !hits[start][lane])
                start++;
            /* A symbol that an anchor repeats still saves only 1. */
            for (ptrdiff_t j = start; j < stop; j++)
                seen[code(symbols + j, lane)] |= (uint16_t)hits[j][lane];
            for (ptrdiff_t j = start; j < stop; j++) {
                ptrdiff_t symbol = code(symbols + j, lane);
                const double *low = bits + 8 * (seen[symbol] & 255), *high = bits + 8 * (seen[symbol] >> 8);
                double *saved = savings + symbol * 2 * GROUP, added[2 * GROUP];
                seen[symbol] = 0;
                for (int slot = 0; slot < 8; slot++)
                    added[slot] = saved[slot] + weight * low[slot];
                for (int slot = 0; slot < 8; slot++)
                    added[slot + 8] = saved[slot + 8] + weight * high[slot];
                memcpy(saved, added, sizeof added);
            }
        }
        memset(hits + all.low, 0, (all.high - all.low) * sizeof(Row));
    }
}
