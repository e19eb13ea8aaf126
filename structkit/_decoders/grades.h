/* The risks of all grades for LANES queries at once, by running sums from either end. */
#include <stddef.h>
#include "lanes.h"

/* Add what the grades before each one contribute, going by `step`. Only gaps enter, so large grades lose no digits. */
static inline void add_side(
    ptrdiff_t a, ptrdiff_t step, const double *values, int squared, Lanes *__restrict weights, Lanes *__restrict risks)
{
    Lanes mass = {0}, distance = {0}, square = {0};
    for (ptrdiff_t at = 0; at != step * (a - 1); at += step) {
        double gap = step * (values[at + step] - values[at]);
        EACH_LANE {
            mass[lane] += weights[at][lane];
            double before = distance[lane], after = before + gap * mass[lane];
            double wider = square[lane] + gap * (before + after);
            distance[lane] = after, square[lane] = wider;
            risks[at + step][lane] += squared ? wider : after;
        }
    }
}

/* `weights` and `risks` are [grade][query], and the `a` values ascend. `best` gets the first grade of least risk,
   or NaN if any risk is not finite. */
static VECTOR_VOID grade_lanes(
    ptrdiff_t a, const double *values, int squared, Lanes *__restrict weights, Lanes *__restrict risks,
    double *__restrict best)
{
    Lanes least, zeros;
    for (ptrdiff_t grade = 0; grade < a; grade++)
        EACH_LANE risks[grade][lane] = 0;
    add_side(a, 1, values, squared, weights, risks);
    add_side(a, -1, values + a - 1, squared, weights + a - 1, risks + a - 1);
    EACH_LANE least[lane] = risks[0][lane], best[lane] = 0, zeros[lane] = 0 * risks[0][lane];
    for (ptrdiff_t grade = 1; grade < a; grade++) {
        double place = (double)grade;
        EACH_LANE {
            double risk = risks[grade][lane], held = least[lane], holder = best[lane];
            best[lane] = risk < held ? place : holder;
            least[lane] = risk < held ? risk : held;
            zeros[lane] += 0 * risk;
        }
    }
    EACH_LANE best[lane] += zeros[lane];
}
