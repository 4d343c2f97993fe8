/* HVX routines for emitted programs. A value is 32 lanes of 32-bit integers, whatever its type in memory. */
#ifndef NPU_HVX_H
#define NPU_HVX_H

#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#include "npu_scalar.h"

enum { HVX_BYTES = 128, HVX_LANES = 32 };

/* For elements that are not neighbours in memory, and so go lane by lane. */
typedef union {
    HVX_Vector vector;
    int32_t lanes[HVX_LANES];
} hvx_lanes;

/* Loads and stores at any address. They touch only the aligned vectors that hold some of the bytes. */

static inline HVX_Vector *hvx_holding(const void *address) { return (HVX_Vector *)((uintptr_t)address & -HVX_BYTES); }

static inline HVX_Vector hvx_read(const void *from, unsigned bytes) {
    return Q6_V_valign_VVR(*hvx_holding((const uint8_t *)from + bytes - 1), *hvx_holding(from), (uintptr_t)from);
}

static inline void hvx_write(void *to, unsigned bytes, HVX_Vector value) {
    const unsigned start = (uintptr_t)to % HVX_BYTES, end = start + bytes;
    const HVX_Vector turned = Q6_V_vlalign_VVR(value, value, start);
    const HVX_VectorPred first = Q6_Q_and_QQn(Q6_Q_vsetq2_R(npu_least(end, HVX_BYTES)), Q6_Q_vsetq_R(start));
    Q6_vmem_QRIV(first, hvx_holding(to), turned);
    if (end > HVX_BYTES)
        Q6_vmem_QRIV(Q6_Q_vsetq_R(end), hvx_holding(to) + 1, turned);
}

static inline HVX_Vector hvx_load_ui8(const uint8_t *from, unsigned count) {
    return Q6_V_lo_W(Q6_Wuw_vunpack_Vuh(Q6_V_lo_W(Q6_Wuh_vunpack_Vub(hvx_read(from, count)))));
}

static inline HVX_Vector hvx_load_i8(const int8_t *from, unsigned count) {
    return Q6_V_lo_W(Q6_Ww_vunpack_Vh(Q6_V_lo_W(Q6_Wh_vunpack_Vb(hvx_read(from, count)))));
}

static inline HVX_Vector hvx_load_ui16(const uint16_t *from, unsigned count) {
    return Q6_V_lo_W(Q6_Wuw_vunpack_Vuh(hvx_read(from, 2 * count)));
}

static inline HVX_Vector hvx_load_i16(const int16_t *from, unsigned count) {
    return Q6_V_lo_W(Q6_Ww_vunpack_Vh(hvx_read(from, 2 * count)));
}

static inline HVX_Vector hvx_load_32(const void *from, unsigned count) { return hvx_read(from, 4 * count); }

static inline void hvx_store_8(void *to, unsigned count, HVX_Vector value) {
    const HVX_Vector halves = Q6_Vh_vpacke_VwVw(value, value);
    hvx_write(to, count, Q6_Vb_vpacke_VhVh(halves, halves));
}

static inline void hvx_store_16(void *to, unsigned count, HVX_Vector value) {
    hvx_write(to, 2 * count, Q6_Vh_vpacke_VwVw(value, value));
}

static inline void hvx_store_32(void *to, unsigned count, HVX_Vector value) { hvx_write(to, 4 * count, value); }

/* Arithmetic, which wraps */

static inline HVX_Vector hvx_wrap_ui8(HVX_Vector x) { return Q6_V_vand_VV(x, Q6_V_vsplat_R(0xff)); }
static inline HVX_Vector hvx_wrap_ui16(HVX_Vector x) { return Q6_V_vand_VV(x, Q6_V_vsplat_R(0xffff)); }
static inline HVX_Vector hvx_wrap_i8(HVX_Vector x) { return Q6_Vw_vasr_VwR(Q6_Vw_vasl_VwR(x, 24), 24); }
static inline HVX_Vector hvx_wrap_i16(HVX_Vector x) { return Q6_Vw_vasr_VwR(Q6_Vw_vasl_VwR(x, 16), 16); }

static inline HVX_Vector hvx_multiply(HVX_Vector a, HVX_Vector b) {
    return Q6_Vw_vmpyieacc_VwVwVuh(Q6_Vw_vmpyieo_VhVh(a, b), a, b);
}

static inline HVX_Vector hvx_clamp(HVX_Vector x, int lowest, int highest) {
    return Q6_Vw_vmin_VwVw(Q6_Vw_vmax_VwVw(x, Q6_V_vsplat_R(lowest)), Q6_V_vsplat_R(highest));
}

/* Requantisation */

/* `x / 2^shift` to the nearest integer, with ties to even, for x below 2^31 and a shift from 1 to 31. */
static inline HVX_Vector hvx_round_off(HVX_Vector x, HVX_Vector shift) {
    const HVX_Vector one = Q6_V_vsplat_R(1), odd = Q6_V_vand_VV(Q6_Vw_vlsr_VwVw(x, shift), one);
    const HVX_Vector under_half = Q6_Vw_vsub_VwVw(Q6_Vw_vasl_VwVw(one, Q6_Vw_vsub_VwVw(shift, one)), one);
    return Q6_Vw_vlsr_VwVw(Q6_Vw_vadd_VwVw(Q6_Vw_vadd_VwVw(x, under_half), odd), shift);
}

/* `saturate(rint((float)x * multiplier) + zero_point)` for a result of up to 16 bits, given the bits of a finite
 * multiplier. It makes the same three roundings as float arithmetic does, so the results are equal.
 */
NPU_ROUTINE HVX_Vector hvx_requantize(HVX_Vector x, HVX_Vector multiplier, HVX_Vector zero_point, int lowest,
                                      int highest) {
    const HVX_Vector zero = Q6_V_vzero(), one = Q6_V_vsplat_R(1);

    /* (float)|x| is `digits * 2^(8 - spare)`. The lowest bit of a number also stands for any that were cut off. */
    const HVX_Vector size = Q6_Vw_vabs_Vw(x), spare = Q6_Vuw_vcl0_Vuw(size), top = Q6_Vw_vasl_VwVw(size, spare);
    const HVX_Vector halved = Q6_V_vor_VV(Q6_Vuw_vlsr_VuwR(top, 1), Q6_V_vand_VV(top, one));
    const HVX_Vector digits = hvx_round_off(halved, Q6_V_vsplat_R(7));

    /* |multiplier| is `factor * 2^(exponent - 157)`. A subnormal one is misread, but gives 0 either way. */
    const HVX_Vector exponent = Q6_Vuw_vlsr_VuwR(Q6_Vw_vasl_VwR(multiplier, 1), 24);
    const HVX_Vector factor = Q6_V_vor_VV(Q6_Vuw_vlsr_VuwR(Q6_Vw_vasl_VwR(multiplier, 9), 2), Q6_V_vsplat_R(1 << 30));

    /* The upper word of `digits * 2^6 * factor` has 28 or 29 bits, of which a float keeps 24. */
    const HVX_Vector raised = Q6_Vw_vasl_VwR(digits, 6);
    const HVX_VectorPair wide = Q6_W_vmpyoacc_WVwVh(Q6_W_vmpye_VwVuh(raised, factor), raised, factor);
    const HVX_VectorPred exact = Q6_Q_vcmp_eq_VwVw(Q6_V_lo_W(wide), zero);
    const HVX_Vector upper = Q6_V_vor_VV(Q6_V_hi_W(wide), Q6_V_vmux_QVV(exact, zero, one));
    const HVX_Vector excess = Q6_Vw_vadd_VwVw(Q6_Vuw_vlsr_VuwR(upper, 28), Q6_V_vsplat_R(4));
    const HVX_Vector product = hvx_round_off(upper, excess);

    /* The product is worth `2^-shift` a unit. Beyond the clamp it would saturate, or round to 0, all the same. */
    const HVX_Vector bias = Q6_V_vsplat_R(157 + 6 - 32 - 8);
    const HVX_Vector shift = Q6_Vw_vsub_VwVw(Q6_Vw_vadd_VwVw(bias, spare), Q6_Vw_vadd_VwVw(exponent, excess));
    const HVX_Vector whole = hvx_round_off(product, hvx_clamp(shift, 1, 31));

    const HVX_VectorPred negative = Q6_Q_vcmp_gt_VwVw(zero, Q6_V_vxor_VV(x, multiplier));
    const HVX_Vector rounded = Q6_V_vmux_QVV(negative, Q6_Vw_vsub_VwVw(zero, whole), whole);
    return hvx_clamp(Q6_Vw_vadd_VwVw(rounded, zero_point), lowest, highest);
}

/* Matrix products of bytes */

enum {
    HVX_ROWS = 8,        /* how many rows share each load of the columns */
    HVX_ROW_RUN = 32,    /* how many terms of a row are neighbours in memory */
    HVX_COLUMN_RUN = 64, /* how many terms of the 32 columns one crouton holds */
    HVX_TERMS = 4,       /* how many terms one vrmpy takes */
};

#define HVX_TOP_BITS 0x80808080u

typedef struct {
    unsigned run_step; /* bytes from one run of terms to the next */
    int zero_point;
    bool is_signed;
} hvx_factor;

static inline void hvx_clear(HVX_Vector sums[HVX_ROWS]) {
    for (unsigned row = 0; row < HVX_ROWS; row++)
        sums[row] = Q6_V_vzero();
}

static inline void hvx_divide_scratch(const void *rows[HVX_ROWS], const uint8_t *scratch, unsigned length) {
    for (unsigned row = 0; row < HVX_ROWS; row++)
        rows[row] = scratch + row * length;
}

/* The sum of a row's terms, each less the zero point. */
static inline int32_t hvx_row_total(const uint8_t *row, unsigned depth, hvx_factor factor) {
    int32_t total = 0;
    for (unsigned k = 0; k < depth; k++) {
        const uint8_t byte = row[k / HVX_ROW_RUN * factor.run_step + k % HVX_ROW_RUN];
        total += (factor.is_signed ? (int8_t)byte : byte) - factor.zero_point;
    }
    return total;
}

/* Terms k to k + 3 of the 32 columns, as signed bytes. */
static inline HVX_Vector hvx_column_terms(const uint8_t *columns, unsigned k, hvx_factor factor) {
    const uint8_t *terms = columns + k / HVX_COLUMN_RUN * factor.run_step + k % HVX_COLUMN_RUN * HVX_LANES;
    return Q6_V_vxor_VV(*(const HVX_Vector *)terms, Q6_V_vsplat_R(factor.is_signed ? 0 : HVX_TOP_BITS));
}

/* Adds their products with terms k to k + 3 of each row. One more accumulator takes a row of zero points. */
static inline __attribute__((always_inline)) void hvx_accumulate(HVX_Vector products[HVX_ROWS + 1], HVX_Vector terms,
                                                                 const void *const rows[HVX_ROWS], unsigned k,
                                                                 hvx_factor factor) {
    const uint32_t flip = factor.is_signed ? HVX_TOP_BITS : 0, zeros = (uint8_t)factor.zero_point * 0x01010101u;
    const unsigned offset = k / HVX_ROW_RUN * factor.run_step + k % HVX_ROW_RUN;
    terms = Q6_Vb_vshuff_Vb(Q6_Vb_vshuff_Vb(terms)); /* from 4 x 32 to 32 x 4 */
#pragma clang loop unroll(full)
    for (unsigned row = 0; row <= HVX_ROWS; row++) {
        const uint32_t word = row < HVX_ROWS ? *(const uint32_t *)((const uint8_t *)rows[row] + offset) : zeros;
        products[row] = Q6_Vw_vrmpyacc_VwVubVb(products[row], Q6_V_vsplat_R(word ^ flip), terms);
    }
}

/* Adds to `sums[r]`, in lane n, the sum over k of `(rows[r][k] - zero point) * (columns[k][n] - zero point)`.
 *
 * vrmpy wants unsigned rows and signed columns. Flipping the top bit converts either, and moves its zero point by 128.
 */
NPU_ROUTINE void hvx_product(HVX_Vector sums[HVX_ROWS], unsigned depth, const void *const rows[HVX_ROWS],
                             hvx_factor of_rows, const void *columns, hvx_factor of_columns) {
    HVX_Vector products[HVX_ROWS + 1] = {0};
    const unsigned rest = depth % HVX_TERMS, whole = depth - rest;
    for (unsigned k = 0; k < whole; k += HVX_TERMS)
        hvx_accumulate(products, hvx_column_terms(columns, k, of_columns), rows, k, of_rows);
    if (rest) { /* the padding after the last term may hold anything */
        const HVX_Vector terms = hvx_column_terms(columns, whole, of_columns);
        hvx_accumulate(products, Q6_V_vand_QV(Q6_Q_vsetq_R(rest * HVX_LANES), terms), rows, whole, of_rows);
    }
#pragma clang loop unroll(full)
    for (unsigned row = 0; row < HVX_ROWS; row++)
        sums[row] = Q6_Vw_vadd_VwVw(sums[row], Q6_Vw_vsub_VwVw(products[row], products[HVX_ROWS]));

    const int column_zero = of_columns.zero_point - (of_columns.is_signed ? 0 : 128);
    for (unsigned row = 0; row < HVX_ROWS && column_zero; row++)
        sums[row] = Q6_Vw_vsub_VwVw(sums[row], Q6_V_vsplat_R(column_zero * hvx_row_total(rows[row], depth, of_rows)));
}

#endif
