/* One backward step of Viterbi's recursion on an automaton, for LANES sequences at once. */
#include <math.h>
#include <stddef.h>
#include "lanes.h"

/* The least cost to the end from each state, given that one position later. `costs` is [state][label]. States
 * `bounds[g]` to `bounds[g + 1]` share the rows `successors[g]` and `columns[g]`, which says where in `links` a label's
 * further cost is. `ahead` is scratch, one row per label. */
static VECTOR_VOID step_back(
    ptrdiff_t groups, ptrdiff_t labels, const int64_t *bounds, const int64_t *successors, const int64_t *columns,
    const double *costs, Lanes *__restrict emissions, Lanes *__restrict links,
    Lanes *__restrict later, Lanes *__restrict ahead, Lanes *__restrict now)
{
    for (ptrdiff_t group = 0; group < groups; group++) {
        for (ptrdiff_t label = 0; label < labels; label++) {
            const double *rest = later[successors[group * labels + label]];
            const double *link = links[columns[group * labels + label]];
            EACH_LANE ahead[label][lane] = (emissions[label][lane] + link[lane]) + rest[lane];
        }
        for (ptrdiff_t state = bounds[group]; state < bounds[group + 1]; state++) {
            const double *cost = costs + state * labels;
            /* Two running minima halve the wait for each result. */
            Lanes even, odd;
            EACH_LANE even[lane] = odd[lane] = cost[labels - 1] + ahead[labels - 1][lane];
            for (ptrdiff_t label = 0; label + 1 < labels; label += 2) {
                EACH_LANE {
                    double first = cost[label] + ahead[label][lane], second = cost[label + 1] + ahead[label + 1][lane];
                    even[lane] = even[lane] < first ? even[lane] : first;
                    odd[lane] = odd[lane] < second ? odd[lane] : second;
                }
            }
            EACH_LANE now[state][lane] = even[lane] < odd[lane] ? even[lane] : odd[lane];
        }
    }
}
