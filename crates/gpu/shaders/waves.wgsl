// Cosine and sine of any angle. The built-in ones are good only within one turn, and rope makes thousands.

// The binary digits of 1 / 2π, after two words of zeros.
var<private> TURNS_PER_RADIAN = array<u32, 9>(
    0, 0, 0x28be60db, 0x9391054a, 0x7f09d5f4, 0x7d4d3770, 0x36d8a566, 0x4f10e410, 0x7f9458ea,
);

// The fraction of a turn that an angle of at least 1/2 leaves, in units of 2^-64. It is integer arithmetic throughout.
fn turn_fraction(angle: f32) -> vec2u {
    let digits = (magnitude_bits(angle) & 0x7fffff) | 0x800000;
    // Earlier digits give whole turns.
    let skipped = (magnitude_bits(angle) >> 23) + 64 - 150;
    var window: vec3u;
    for (var i = 0u; i < 3; i++) {
        window[i] = funnel(TURNS_PER_RADIAN[skipped / 32 + i], TURNS_PER_RADIAN[skipped / 32 + i + 1], skipped % 32);
    }
    return wide_add(wide_mul(vec2u(digits, 0), window.yx), vec2u(wide_product(digits, window.z).y, 0));
}

fn cosine_and_sine(angle: f32) -> vec2f {
    if !is_finite(angle) { return vec2f(not_a_number()); }
    var x = abs(angle);
    var quarters = 0u;
    if x > 0.785 {
        let fraction = turn_fraction(x);
        quarters = (fraction.y + 0x20000000) >> 30;
        x = wide_to_float(fraction - vec2u(0, quarters << 30), true) * (6.283185307179586 / 18446744073709551616.0);
    }
    let s = x * x;
    let sine = x + x * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s * (1.0 / 362880.0))));
    let tail = -1.0 / 720.0 + s * (1.0 / 40320.0 + s * (-1.0 / 3628800.0));
    let cosine = 1.0 + s * (-0.5 + s * (1.0 / 24.0 + s * tail));
    var point = select(vec2f(cosine, sine), vec2f(-sine, cosine), quarters % 2 == 1);
    point = select(point, -point, quarters >= 2);
    return vec2f(point.x, select(point.y, -point.y, bitcast<i32>(angle) < 0));
}
