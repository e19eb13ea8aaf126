/* Vector loops over the pairs of a ranking. */
#include <stddef.h>
#include "lanes.h"

static VECTOR_VOID sign_pairs(const double *__restrict ranks, ptrdiff_t m, ptrdiff_t first, ptrdiff_t stop, double size,
                              double *__restrict signs)
{
    for (ptrdiff_t a = first; a < stop; signs += m - ++a)
        for (ptrdiff_t b = a + 1; b < m; b++)
            signs[b - a - 1] = (ranks[a] < ranks[b] ? size : 0) - (ranks[a] > ranks[b] ? size : 0);
}

static inline uint64_t count_bits(uint64_t mask)
{
    mask -= mask >> 1 & 0x5555555555555555u;
    mask = (mask & 0x3333333333333333u) + (mask >> 2 & 0x3333333333333333u);
    return ((mask + (mask >> 4)) & 0x0F0F0F0F0F0F0F0Fu) * 0x0101010101010101u >> 56;
}

/* Each row's share of reversed pairs, for two permutations of 1..m with 2 <= m <= 64. */
static VECTOR_VOID share_inversions(const int64_t *truth, const int64_t *predicted, ptrdiff_t n, ptrdiff_t m,
                                    double *__restrict shares)
{
    uint8_t true_place[64] = {0};
    for (ptrdiff_t row = 0; row < n; row++, truth += m, predicted += m) {
        uint64_t placed = 0, reversed = 0;
        for (ptrdiff_t item = 0; item < m; item++)
            true_place[(predicted[item] - 1) & 63] = (truth[item] - 1) & 63;
        for (ptrdiff_t place = 0; place < m; place++) {
            reversed += count_bits(placed >> true_place[place]);
            placed |= (uint64_t)1 << true_place[place];
        }
        shares[row] = (int64_t)reversed / (0.5 * m * (m - 1));
    }
}
