/* Rows of the tables of edit distances from a string z to a block of LANES anchors y.
 *
 * `symbols[j][lane]` holds the anchors, padded to `m` with -1: a symbol that matches none and is free to skip. */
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
/* The including file defines Symbol, a signed integer type. */
typedef Symbol Symbols[LANES];

INLINED int16_t least(int16_t first, int16_t second) { return first < second ? first : second; }

/* The next row of the table, once `symbol` joins z. `step` is 1 for prefixes and -1 for suffixes, and the pointers
 * are at the empty one. `row` may be `before`. If `paired` is 1, each lane has its own z and its own symbol. */
INLINED void next_row(
    ptrdiff_t m, ptrdiff_t step, const Symbols *symbols, const Symbol *symbol, int paired, Row *before, Row *row)
{
    Row diagonal, left;
    Symbols mine;
    EACH_ANCHOR mine[lane] = symbol[lane * paired];
    EACH_ANCHOR diagonal[lane] = before[0][lane];
    EACH_ANCHOR row[0][lane] = left[lane] = diagonal[lane] + 1;
    for (ptrdiff_t j = 1; j <= m; j++) {
        const Symbol *theirs = symbols[step > 0 ? j - 1 : -j];
        EACH_ANCHOR {
            int16_t above = before[j * step][lane], differs = theirs[lane] != mine[lane], skip = theirs[lane] >= 0;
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
        EACH_ANCHOR row[j * step][lane] = row[(j - 1) * step][lane] + (symbols[step > 0 ? j - 1 : -j][lane] >= 0);
}
