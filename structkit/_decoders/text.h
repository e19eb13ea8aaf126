/* Edit distances of LANES pairs of strings at once. */
#include <stdint.h>

typedef int16_t Symbol;
#include "edit_rows.h"

/* The distance from each anchor to its own z, which has `lengths[lane]` symbols, at most `longest`. */
static VECTOR_VOID block_pairs(
    ptrdiff_t m, const Symbols *symbols, ptrdiff_t longest, const Symbols *z, const int16_t *lengths, Row *row,
    int16_t *distances)
{
    first_row(m, 1, symbols, row);
    EACH_ANCHOR distances[lane] = row[m][lane];
    for (int16_t i = 0; i < longest; i++) {
        next_row(m, 1, symbols, z[i], 1, row, row);
        EACH_ANCHOR {
            int16_t now = row[m][lane], before = distances[lane];
            distances[lane] = i < lengths[lane] ? now : before;
        }
    }
}
