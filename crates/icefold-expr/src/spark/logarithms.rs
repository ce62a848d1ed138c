//! Logarithms that round as Java's `StrictMath` does, which is defined by the steps of fdlibm.
//!
//! The `libm` crate descends from the same method but adds its terms in another order, so about one result in a
//! hundred differs in the last bit. A filter on such a value would then pick other rows than Spark does.

/// ln 2 and log₁₀ 2, each as a part whose multiples are exact, and the rest.
const LN_2: [f64; 2] = [f64::from_bits(0x3FE6_2E42_FEE0_0000), f64::from_bits(0x3DEA_39EF_3579_3C76)];
const LOG10_2: [f64; 2] = [f64::from_bits(0x3FD3_4413_509F_6000), f64::from_bits(0x3D59_FEF3_11F1_2B36)];
/// The coefficients of the series, which are near 2/3, 2/5, 2/7 and so on.
const SERIES: [u64; 7] = [
    0x3FE5_5555_5555_5593,
    0x3FD9_9999_9997_FA04,
    0x3FD2_4924_9422_9359,
    0x3FCC_71C5_1D8E_78AF,
    0x3FC7_4664_96CB_03DE,
    0x3FC3_9A09_D078_C69F,
    0x3FC2_F112_DF3E_5244,
];

/// The natural logarithm of a positive number.
pub(super) fn ln(value: f64) -> f64 {
    if !value.is_finite() {
        return value;
    }
    let (half, exponent) = libm::frexp(value);
    // The leading 20 bits after the point choose among three ways to sum.
    let leading = (half.to_bits() >> 32) & 0xF_FFFF;
    let is_above_root_two = leading >= 0x6_A09C;
    let (excess, twos) =
        if is_above_root_two { (half - 1.0, f64::from(exponent)) } else { (2.0 * half - 1.0, f64::from(exponent - 1)) };

    let ratio = excess / (2.0 + excess);
    let (square, c) = (ratio * ratio, SERIES.map(f64::from_bits));
    let fourth = square * square;
    let series = square * (c[0] + fourth * (c[2] + fourth * (c[4] + fourth * c[6])))
        + fourth * (c[1] + fourth * (c[3] + fourth * c[5]));
    let (half_square, low) = (0.5 * excess * excess, twos * LN_2[1]);
    let shortfall = match leading {
        0 | 0xF_FFFE.. => excess * excess * (0.5 - excess * (1.0 / 3.0)) - low,
        0x6_147A..=0x6_B851 => half_square - (ratio * (half_square + series) + low),
        _ => ratio * (excess - series) - low,
    };
    twos * LN_2[0] - (shortfall - excess)
}

/// The common logarithm of a positive number.
pub(super) fn log10(value: f64) -> f64 {
    if !value.is_finite() {
        return value;
    }
    let (half, exponent) = libm::frexp(value);
    let (rest, twos) = if exponent < 1 { (half, f64::from(exponent)) } else { (2.0 * half, f64::from(exponent - 1)) };
    (twos * LOG10_2[1] + std::f64::consts::LOG10_E * ln(rest)) + twos * LOG10_2[0]
}
