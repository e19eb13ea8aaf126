/* Dense weights times sparse targets. The weights are transposed, so that vectors run across the queries. */
#include <stddef.h>
#include "lanes.h"

/* A tile of weights stays in the first-level cache. */
#define TILE_QUERIES 32
#define TILE_ROWS 128

#if defined(__GNUC__)
#define PREFETCH(address) __builtin_prefetch(address, 0, 2)
#else
#define PREFETCH(address)
#endif

/* Entries are ordered by tile and then by column. Only the last of such a run names its column; others have -1. */
typedef struct {
    int32_t row, column;
    double value;
} Entry;

/* `count` weights of each of 8 queries, as `count` vectors. */
static inline void transpose(const double *const *rows, ptrdiff_t first, ptrdiff_t count, double *__restrict panel)
{
    const double *a = rows[0] + first, *b = rows[1] + first, *c = rows[2] + first, *d = rows[3] + first;
    const double *e = rows[4] + first, *f = rows[5] + first, *g = rows[6] + first, *h = rows[7] + first;
    for (ptrdiff_t i = 0; i < count; i++, panel += 8) {
        panel[0] = a[i], panel[1] = b[i], panel[2] = c[i], panel[3] = d[i];
        panel[4] = e[i], panel[5] = f[i], panel[6] = g[i], panel[7] = h[i];
    }
}

/* out (q, r) = weights (q, n) @ targets, whose `entries` end with one in row n. `scratch` has room for
   (TILE_ROWS + r + 1) * TILE_QUERIES numbers. `*finite` says whether every weight was finite. */
static VECTOR_VOID weigh_entries(const double *weights, ptrdiff_t q, ptrdiff_t n, const Entry *entries, ptrdiff_t r,
                                 double *scratch, double *out, int *finite)
{
    enum { PANEL = TILE_ROWS * LANES };
    double *tile = scratch + -(uintptr_t)scratch % sizeof(Lanes) / sizeof(double), *sums = tile + 4 * PANEL;
    uint64_t carried = 0, bits;
    memset(tile, 0, 4 * PANEL * sizeof(double));
    for (; q > 0; q -= TILE_QUERIES, weights += TILE_QUERIES * n, out += TILE_QUERIES * r) {
        const double *rows[TILE_QUERIES];
        const Entry *entry = entries;
        ptrdiff_t queries = q < TILE_QUERIES ? q : TILE_QUERIES;
        for (int query = 0; query < TILE_QUERIES; query++)
            rows[query] = weights + (query < queries ? query : 0) * n;
        memset(sums, 0, r * TILE_QUERIES * sizeof(double));
        for (ptrdiff_t first = 0; first < n; first += TILE_ROWS) {
            ptrdiff_t count = n - first < TILE_ROWS ? n - first : TILE_ROWS;
            for (int query = 0; query < queries; query += LANES) {
                double *panel = tile + query * TILE_ROWS;
                transpose(rows + query, first, count, panel);
                for (ptrdiff_t next = first + count; next < n && next < first + 2 * count; next += LANES)
                    for (int lane = 0; lane < LANES; lane++)
                        PREFETCH(rows[query + lane] + next);
                /* Adding one to an exponent carries into the sign bit only for NaN and infinity. */
                for (ptrdiff_t i = 0; i < count * LANES; i++) {
                    memcpy(&bits, panel + i, sizeof bits);
                    carried |= (bits & 0x7ff0000000000000u) + 0x0010000000000000u;
                }
            }
            while (entry->row < first + count) {
                Lanes a = {0}, b = {0}, c = {0}, d = {0};
                do {
                    const double *term = tile + (entry->row - first) * LANES, value = entry->value;
                    EACH_LANE {
                        a[lane] += value * term[lane], b[lane] += value * term[PANEL + lane];
                        c[lane] += value * term[2 * PANEL + lane], d[lane] += value * term[3 * PANEL + lane];
                    }
                } while (entry++->column < 0);
                double *sum = sums + (ptrdiff_t)entry[-1].column * TILE_QUERIES;
                EACH_LANE {
                    sum[lane] += a[lane], sum[LANES + lane] += b[lane];
                    sum[2 * LANES + lane] += c[lane], sum[3 * LANES + lane] += d[lane];
                }
            }
        }
        for (ptrdiff_t column = 0; column < r; column += 8 * LANES)
            for (ptrdiff_t query = 0; query < queries; query++)
                for (ptrdiff_t j = column; j < (column + 8 * LANES < r ? column + 8 * LANES : r); j++)
                    out[query * r + j] = sums[j * TILE_QUERIES + query];
    }
    *finite = !(carried >> 63);
}

static VECTOR_VOID count_nonzero(const double *__restrict values, ptrdiff_t size, ptrdiff_t *count)
{
    ptrdiff_t total = 0;
    for (ptrdiff_t i = 0; i < size; i++)
        total += values[i] != 0;
    *count = total;
}
