//! The floats that are narrower than `f32`, one value at a time.

const SIGN: u32 = 1 << 31;
const FRACTION_BITS: u32 = 23;
const BIAS: u32 = 127;

/// An 8-bit float: a sign, an exponent and a fraction.
#[derive(Clone, Copy)]
pub struct Float8 {
    fraction_bits: u32,
    bias: u32,
    /// The code after the largest finite one: infinity, or NaN if there is no infinity.
    overflow: u32,
    nan: u32,
}

pub const E4M3: Float8 = Float8 { fraction_bits: 3, bias: 7, overflow: 0x7f, nan: 0x7f };
pub const E5M2: Float8 = Float8 { fraction_bits: 2, bias: 15, overflow: 0x7c, nan: 0x7e };

impl Float8 {
    #[inline(always)]
    pub fn widen(self, byte: u8) -> f32 {
        let code = u32::from(byte & 0x7f);
        let magnitude = if code == self.overflow && code != self.nan {
            f32::INFINITY
        } else if code >= self.overflow {
            f32::NAN
        } else if code < 1 << self.fraction_bits {
            f32::from_bits(self.subnormal_unit().to_bits() + code) - self.subnormal_unit()
        } else {
            f32::from_bits((code << self.dropped_bits()) + self.rebias())
        };
        f32::from_bits(magnitude.to_bits() | u32::from(byte & 0x80) << 24)
    }

    /// To nearest, ties to even.
    #[inline(always)]
    pub fn narrow(self, value: f32) -> u8 {
        let bits = value.to_bits() & !SIGN;
        let code = if value.is_nan() {
            self.nan
        } else if bits < self.rebias() + (1 << FRACTION_BITS) {
            (value.abs() + self.subnormal_unit()).to_bits().wrapping_sub(self.subnormal_unit().to_bits())
        } else {
            round_off(bits.wrapping_sub(self.rebias()), self.dropped_bits()).min(self.overflow)
        };
        (code | (value.to_bits() & SIGN) >> 24) as u8
    }

    #[inline(always)]
    fn dropped_bits(self) -> u32 {
        FRACTION_BITS - self.fraction_bits
    }

    /// The difference of the two biases, in the place of an `f32`'s exponent.
    #[inline(always)]
    fn rebias(self) -> u32 {
        (BIAS - self.bias) << FRACTION_BITS
    }

    /// The power of two whose last place is worth the smallest subnormal, so that adding it rounds to a subnormal.
    #[inline(always)]
    fn subnormal_unit(self) -> f32 {
        f32::from_bits(self.rebias() + ((1 + self.dropped_bits()) << FRACTION_BITS))
    }
}

/// To nearest, ties to even.
#[inline(always)]
pub fn round_to_bf16(value: f32) -> u16 {
    const QUIET: u32 = 0x40;
    (if value.is_nan() { value.to_bits() >> 16 | QUIET } else { round_off(value.to_bits(), 16) }) as u16
}

/// Marks an inexact result by an odd last bit, so that rounding it to fewer bits gives what rounding `value` would.
#[inline(always)]
pub fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | u32::from(f64::from(nearest) != value))
}

/// Drops low bits, to nearest with ties to even. A carry out of a fraction raises the exponent, as it should.
#[inline(always)]
fn round_off(bits: u32, dropped: u32) -> u32 {
    bits.wrapping_add((1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped
}
