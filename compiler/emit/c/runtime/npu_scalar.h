/* Scalar routines for emitted programs, which link against no C library.
 *
 * The functions of floats work in double and round once. Nothing here divides integers or doubles by a variable,
 * because Hexagon leaves that to a library.
 */
#ifndef NPU_SCALAR_H
#define NPU_SCALAR_H

#include <stdbool.h>
#include <stdint.h>

#define NPU_KERNEL static __attribute__((noinline)) void
#define NPU_ROUTINE static __attribute__((noinline, unused))
#define NPU_INFINITY __builtin_inff()
#define NPU_NAN __builtin_nanf("")

static inline unsigned npu_least(unsigned a, unsigned b) { return a < b ? a : b; }

/* Indices that come from data */

static bool npu_bad_index;

/* A negative index counts from the end. One outside the table is noted, and reads the first row. */
static inline unsigned npu_table_row(int64_t index, unsigned rows) {
    if (index < -(int64_t)rows || index >= rows) {
        npu_bad_index = true;
        return 0;
    }
    return index < 0 ? index + rows : index;
}

/* Integers. As in NumPy, dividing by zero gives zero. */

NPU_ROUTINE uint64_t npu_quotient(uint64_t a, uint64_t b) {
    uint64_t quotient = 0;
    for (int bit = 63; bit >= 0 && b; bit--) {
        if (a >> bit >= b) {
            a -= b << bit;
            quotient |= (uint64_t)1 << bit;
        }
    }
    return quotient;
}

static inline int64_t npu_divide(int64_t a, int64_t b) {
    const uint64_t size = npu_quotient(a < 0 ? -(uint64_t)a : (uint64_t)a, b < 0 ? -(uint64_t)b : (uint64_t)b);
    return (a < 0) != (b < 0) ? -size : size;
}

static inline int64_t npu_remainder(int64_t a, int64_t b) { return b ? a - npu_divide(a, b) * b : 0; }

static inline int64_t npu_floor_divide(int64_t a, int64_t b) {
    return npu_divide(a, b) - (npu_remainder(a, b) != 0 && (a < 0) != (b < 0));
}

static inline uint64_t npu_integer_pow(uint64_t base, uint64_t exponent) {
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        power *= exponent & 1 ? base : 1;
    return power;
}

/* Narrow floats, which are held as their bits */

static inline uint32_t npu_bits(float x) { return (union { float x; uint32_t bits; }){x}.bits; }
static inline float npu_float(uint32_t bits) { return (union { uint32_t bits; float x; }){bits}.x; }

/* `value / 2^shift` to the nearest integer, with ties to even. */
static inline uint32_t npu_round_off(uint32_t value, unsigned shift) {
    return (value + (1u << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

enum {
    NPU_F32_INFINITY = 0x7f800000,
    NPU_F16_INFINITY = 0x7c00,
    NPU_F16_NAN = 0x7e00,
    NPU_F16_LEAST_NORMAL = 0x0400,
    NPU_F16_REBIAS = (127 - 15) << 23, /* the difference of the two exponent biases */
    NPU_F16_SHIFT = 23 - 10,           /* and of the two fractions' lengths */
    NPU_BF16_NAN = 0x7fc0,
};

static inline float npu_from_f16(uint16_t half) {
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16, size = half & 0x7fff;
    if (size < NPU_F16_LEAST_NORMAL)
        return npu_float(sign | npu_bits(size * 0x1p-24f));
    return npu_float(sign | ((size << NPU_F16_SHIFT) + (size < NPU_F16_INFINITY ? 1 : 2) * NPU_F16_REBIAS));
}

static inline uint16_t npu_to_f16(float x) {
    const uint32_t sign = npu_bits(x) >> 16 & 0x8000, size = npu_bits(x) & 0x7fffffff;
    if (size > NPU_F32_INFINITY)
        return sign | NPU_F16_NAN;
    if (size < npu_bits(0x1p-14f)) /* next to one half, floats are as far apart as subnormal halves */
        return sign | (npu_bits(npu_float(size) + 0.5f) - npu_bits(0.5f));
    return sign | npu_least(npu_round_off(size - NPU_F16_REBIAS, NPU_F16_SHIFT), NPU_F16_INFINITY);
}

static inline float npu_from_bf16(uint16_t half) { return npu_float((uint32_t)half << 16); }
static inline uint16_t npu_to_bf16(float x) { return x != x ? NPU_BF16_NAN : npu_round_off(npu_bits(x), 16); }

/* Rounding to integers */

static inline float npu_rint(float x) {
    const float size = __builtin_fabsf(x); /* from 2^23 on, floats have no fraction */
    return size < 0x1p23f ? __builtin_copysignf(size + 0x1p23f - 0x1p23f, x) : x;
}

static inline float npu_floor(float x) { return npu_rint(x) > x ? npu_rint(x) - 1 : npu_rint(x); }
static inline float npu_ceil(float x) { return -npu_floor(-x); }

/* Elementary functions */

#define NPU_LN2 0.6931471805599453
#define NPU_PI 3.141592653589793

/* The coefficients of the series of exp, sin and cos. */
static const double npu_inverse_factorials[] __attribute__((unused)) = {
    1.0,        1.0,         1.0 / 2,      1.0 / 6,       1.0 / 24,       1.0 / 120,       1.0 / 720,
    1.0 / 5040, 1.0 / 40320, 1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600,
};

/* The sum of `x^n / (first + n * step)!`. */
static inline double npu_series(double x, int first, int step, int terms) {
    double sum = 0;
    while (terms--)
        sum = sum * x + npu_inverse_factorials[first + terms * step];
    return sum;
}

static inline double npu_nearest(double x) { return x + 0x1.8p52 - 0x1.8p52; }

static inline double npu_power_of_two(int exponent) {
    return (union { uint64_t bits; double x; }){(uint64_t)(exponent + 1023) << 52}.x;
}

/* A float's quotient, made twice as precise by one step of Newton's method. */
static inline double npu_ratio(double a, double b) {
    const double inverse = 1.0f / (float)b;
    return a * inverse * (2 - b * inverse);
}

NPU_ROUTINE double npu_wide_exp(double x) {
    const double beyond_floats = 200;
    if (!(__builtin_fabs(x) < beyond_floats))
        return x < 0 ? 0 : x + NPU_INFINITY;
    const double twos = npu_nearest(x * (1 / NPU_LN2));
    return npu_series(x - twos * NPU_LN2, 0, 1, 10) * npu_power_of_two((int)twos);
}

/* With x = m * 2^e and m near 1, log m is twice the inverse hyperbolic tangent of (m - 1) / (m + 1). */
NPU_ROUTINE double npu_wide_log(float x) {
    static const double inverse_odds[] = {1.0, 1.0 / 3, 1.0 / 5, 1.0 / 7, 1.0 / 9, 1.0 / 11, 1.0 / 13, 1.0 / 15};
    if (!(x > 0 && x < NPU_INFINITY))
        return x == 0 ? -NPU_INFINITY : x < 0 ? NPU_NAN : x;
    const double root_two = 1.4142135623730951;
    const int twos = (int)((union { double x; uint64_t bits; }){x * root_two}.bits >> 52) - 1023;
    const double m = x * npu_power_of_two(-twos), s = npu_ratio(m - 1, m + 1);
    double sum = 0;
    for (int n = sizeof inverse_odds / sizeof *inverse_odds; n--;)
        sum = sum * s * s + inverse_odds[n];
    return 2 * s * sum + twos * NPU_LN2;
}

static inline float npu_exp(float x) { return npu_wide_exp(x); }
static inline float npu_log(float x) { return npu_wide_log(x); }

NPU_ROUTINE float npu_pow(float x, float y) {
    const bool whole = npu_rint(y) == y, odd = whole && npu_rint(y * 0.5f) != y * 0.5f;
    if (y == 0 || x == 1)
        return 1;
    if (x < 0 && x > -NPU_INFINITY && !whole)
        return NPU_NAN;
    const float size = x == -1 ? 1 : npu_wide_exp(y * npu_wide_log(__builtin_fabsf(x)));
    return odd ? __builtin_copysignf(size, x) : size;
}

NPU_ROUTINE float npu_sqrt(float x) {
    if (!(x > 0 && x < NPU_INFINITY))
        return x < 0 ? NPU_NAN : x;
    /* Halving the exponent and negating it gives 1 / sqrt(x) to 9%, and each of Newton's steps squares the error. */
    union { double x; uint64_t bits; } inverse = {x};
    inverse.bits = ((uint64_t)(3 * 1023) << 51) - (inverse.bits >> 1);
    for (int step = 0; step < 5; step++)
        inverse.x *= 1.5 - 0.5 * x * inverse.x * inverse.x;
    return x * inverse.x;
}

NPU_ROUTINE float npu_tanh(float x) {
    const float size = __builtin_fabsf(x), linear_below = 0x1p-12f, flat_above = 10;
    if (!(size >= linear_below))
        return x;
    const double growth = npu_wide_exp(2 * (size < flat_above ? size : flat_above));
    return __builtin_copysignf(npu_ratio(growth - 1, growth + 1), x);
}

/* sin(x + quarters * pi / 2). The error of the angle is about |x| / 2^53, so it shows from about 10^9 on. */
NPU_ROUTINE float npu_wave(float x, unsigned quarters) {
    if (!(__builtin_fabsf(x) < 0x1p50f))
        return x - x;
    const double turned = npu_nearest(x * (2 / NPU_PI)), angle = x - turned * (NPU_PI / 2);
    quarters += (int64_t)turned;
    const double square = angle * angle;
    const double size = quarters & 1 ? npu_series(-square, 0, 2, 7) : angle * npu_series(-square, 1, 2, 6);
    return quarters & 2 ? -size : size;
}

static inline float npu_sin(float x) { return npu_wave(x, 0); }
static inline float npu_cos(float x) { return npu_wave(x, 1); }

#endif
