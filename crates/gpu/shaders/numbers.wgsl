// Floats by their bits, since shader compilers may assume that no NaN or infinity exists.

const LARGEST = 3.4028234e38f;
const LARGEST_HALF = 65504f;

fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }
fn not_a_number() -> f32 { return from_bits(0x7fc00000); }
fn infinity() -> f32 { return from_bits(0x7f800000); }
fn minus_infinity() -> f32 { return from_bits(0xff800000); }
fn magnitude_bits(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffff; }
fn is_nan(x: f32) -> bool { return magnitude_bits(x) > 0x7f800000; }
fn has_nan(x: vec4f) -> bool { return is_nan(x.x) | is_nan(x.y) | is_nan(x.z) | is_nan(x.w); }
fn is_finite(x: f32) -> bool { return magnitude_bits(x) < 0x7f800000; }
fn with_sign_of(x: f32, y: f32) -> f32 { return from_bits(bitcast<u32>(y) | (bitcast<u32>(x) & 0x80000000)); }
fn sum_of(x: vec4f) -> f32 { return (x.x + x.y) + (x.z + x.w); }

// `x`, unless that is not finite. It keeps a compiler from reordering the sums before and after it.
fn settled(x: f32) -> f32 { return max(x, -LARGEST); }

// Within `limit` of zero. A NaN stays.
fn capped(x: f32, limit: f32) -> f32 { return select(clamp(x, -limit, limit), x, is_nan(x)); }

// The nearest integer, ties to even. Not every driver's `round` keeps that promise.
fn nearest_even(x: f32) -> f32 {
    if magnitude_bits(x) >= 0x4b000000 { return x; }
    let low = floor(abs(x));
    let rest = abs(x) - low;
    return with_sign_of(x, low + f32(rest > 0.5 || (rest == 0.5 && u32(low) % 2 == 1)));
}

// The nearest float16, ties to even. The built-in conversions may round either way.
fn half_bits(x: f32) -> u32 {
    let sign = (bitcast<u32>(x) >> 16) & 0x8000;
    let magnitude = magnitude_bits(x);
    if magnitude > 0x7f800000 { return sign | 0x7e00; }
    if magnitude >= 0x477ff000 { return sign | 0x7c00; }
    if magnitude < 0x38800000 { return sign | u32(nearest_even(abs(x) * 16777216.0)); }
    return sign | ((magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13);
}

// The float16 in the low bits. Scales are often subnormal, and a driver may unpack those as zero.
fn exact_half(bits: u32) -> f32 {
    let small = from_bits((bits & 0x3ff) | 0x3f000000) - 0.5;
    return select(unpack2x16float(bits).x, select(small, -small, (bits & 0x8000) != 0), (bits & 0x7c00) == 0);
}

// The nearest bfloat16, ties to even.
fn brain_bits(x: f32) -> u32 {
    let bits = bitcast<u32>(x);
    return select(bits + 0x7fff + ((bits >> 16) & 1), bits | 0x400000, is_nan(x)) >> 16;
}

// What an activation is stored as in float16: overflow is capped, and what was not finite stays so.
fn nearest_half(x: f32) -> f32 {
    return unpack2x16float(half_bits(select(x, clamp(x, -LARGEST_HALF, LARGEST_HALF), is_finite(x)))).x;
}
