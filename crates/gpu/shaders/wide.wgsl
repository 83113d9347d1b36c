// 64-bit integers as a low and a high word, since not every adapter has them.

fn wide_add(a: vec2u, b: vec2u) -> vec2u { return vec2u(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x)); }
fn wide_neg(a: vec2u) -> vec2u { return wide_add(~a, vec2u(1, 0)); }
fn wide_bool(truth: bool) -> vec2u { return vec2u(u32(truth), 0); }
fn wide_truth(a: vec2u) -> vec2u { return wide_bool(any(a != vec2u())); }

fn wide_less(a: vec2u, b: vec2u, is_signed: bool) -> bool {
    let flip = u32(is_signed) << 31;
    return select((a.y ^ flip) < (b.y ^ flip), a.x < b.x, a.y == b.y);
}

// The whole product of two words.
fn wide_product(a: u32, b: u32) -> vec2u {
    let low = (a & 0xffff) * (b & 0xffff);
    let first = (a >> 16) * (b & 0xffff) + (low >> 16);
    let second = (a & 0xffff) * (b >> 16) + (first & 0xffff);
    return vec2u(a * b, (a >> 16) * (b >> 16) + (first >> 16) + (second >> 16));
}

fn wide_mul(a: vec2u, b: vec2u) -> vec2u { return wide_product(a.x, b.x) + vec2u(0, a.x * b.y + a.y * b.x); }

// The high word of the pair `high, low` after a shift to the left by less than 32.
fn funnel(high: u32, low: u32, shift: u32) -> u32 { return (high << shift) | ((low >> 1) >> (31 - shift)); }

// The nearest float, ties to even.
fn wide_to_float(a: vec2u, is_signed: bool) -> f32 {
    let is_negative = is_signed && a.y >= 0x80000000;
    var magnitude = select(a, wide_neg(a), is_negative);
    if all(magnitude == vec2u()) { return 0.0; }
    var exponent = 127u + 63;
    if magnitude.y == 0 {
        magnitude = magnitude.yx;
        exponent -= 32;
    }
    let zeros = countLeadingZeros(magnitude.y);
    let top = funnel(magnitude.y, magnitude.x, zeros) | u32(magnitude.x << zeros != 0);
    let rounded = (top >> 8) + u32((top & 0xff) + ((top >> 8) & 1) > 0x80);
    return from_bits((u32(is_negative) << 31) | (((exponent - zeros - 1) << 23) + rounded));
}

// The low 64 bits of the whole part. What is not finite has none set.
fn float_to_wide(x: f32) -> vec2u {
    let digits = (magnitude_bits(x) & 0x7fffff) | 0x800000;
    let shift = i32(magnitude_bits(x) >> 23) - 150;
    var whole = vec2u();
    if shift > -24 && shift < 0 { whole.x = digits >> u32(-shift); }
    if shift >= 0 && shift < 32 { whole = vec2u(digits << u32(shift), funnel(0, digits, u32(shift))); }
    if shift >= 32 && shift < 64 { whole.y = digits << u32(shift - 32); }
    return select(whole, wide_neg(whole), bitcast<i32>(x) < 0);
}
