/* Helpers for loops that the compiler should turn into vector code. */
#pragma once
#include <stdint.h>
#include <string.h>

/* The return type of a function that is compiled once per vector width, and chosen when the module loads. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__) && __GNUC__ >= 12
#define VECTOR_VOID __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default"))) void
#else
#define VECTOR_VOID void
#endif

#ifndef LANES
#define LANES 8
#endif

/* Unrolled in full, the loop would be gone before GCC vectorises it. */
#if defined(__GNUC__) && !defined(__clang__)
#define EACH_LANE _Pragma("GCC unroll 4") for (int lane = 0; lane < LANES; lane++)
#else
#define EACH_LANE for (int lane = 0; lane < LANES; lane++)
#endif

typedef double Lanes[LANES];

/* exp(x) for x in [-700, 0], to a relative error of 1e-15. Unlike the C library's, it vectorises. */
static inline double bounded_exp(double x)
{
    /* Adding 1.5 * 2^52 rounds to an integer, which is left in the low bits. */
    const double rounder = 6755399441055744.0;
    double shifted = x * 1.4426950408889634 + rounder, twos = shifted - rounder, power;
    double r = x - twos * 6.93147180369123816490e-01 - twos * 1.90821492927058770002e-10;
    double r2 = r * r, r4 = r2 * r2;
    double low = (1.0 + r) + r2 * (1.0 / 2 + r * (1.0 / 6));
    double middle = (1.0 / 24 + r * (1.0 / 120)) + r2 * (1.0 / 720 + r * (1.0 / 5040));
    double high = (1.0 / 40320 + r * (1.0 / 362880)) + r2 * (1.0 / 3628800 + r * (1.0 / 39916800));
    uint64_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 1023) << 52;
    memcpy(&power, &bits, sizeof power);
    return (low + r4 * (middle + r4 * (high + r4 * (1.0 / 479001600)))) * power;
}
