// Functions of one float that are right to a few units in the last place. The built-in ones promise far less. The
// methods and the fitted coefficients are those of the CPU's kernels.

// Splits `e^(x + small)` into `2^n * (1 + rest)`. Gives `n` and `rest`.
fn split_exp(x: f32, small: f32) -> vec2f {
    let n = round(x * 1.442695);
    // ln 2 in two parts. The first has so few bits that its product is exact.
    let left = fma(n, 2.1219444e-4, settled(fma(n, -355.0 / 512.0, x))) + small;
    let tail = 1.0 / 24.0 + left * (1.0 / 120.0 + left * (1.0 / 720.0 + left * (1.0 / 5040.0)));
    return vec2f(n, left + left * left * (0.5 + left * (1.0 / 6.0 + left * tail)));
}

fn power_of_two(n: i32) -> f32 { return from_bits(u32(n + 127) << 23); }

fn exp_of_sum(x: f32, small: f32) -> f32 {
    let parts = split_exp(clamp(x, -105.0, 89.0), small);
    // `2^n` goes in as two factors, since it may itself be out of range.
    let first = power_of_two(i32(parts.x) / 2);
    return select(fma(parts.y, first, first) * power_of_two(i32(parts.x) - i32(parts.x) / 2), x, is_nan(x));
}

fn exponential(x: f32) -> f32 { return exp_of_sum(x, 0.0); }

fn expm1(x: f32) -> f32 {
    if is_nan(x) || x > 20.0 { return exponential(x); }
    let parts = split_exp(max(x, -20.0), 0.0);
    let power = power_of_two(i32(parts.x));
    return select(fma(parts.y, power, power - 1.0), parts.y, parts.x == 0.0);
}

fn hyperbolic_tangent(x: f32) -> f32 {
    let grown = expm1(2.0 * abs(capped(x, 10.0)));
    return with_sign_of(x, grown / (grown + 2.0));
}

fn sigmoid(x: f32) -> f32 {
    let decay = exponential(-abs(x));
    return select(1.0, decay, x < 0.0) / (1.0 + decay);
}

fn logarithm(x: f32) -> f32 {
    if magnitude_bits(x) < 0x800000 { return minus_infinity(); }
    if bitcast<i32>(x) < 0 { return not_a_number(); }
    if !is_finite(x) { return x; }
    // `x` is `2^exponent * (1 + offset)`, where the second factor is between `1 / √2` and `√2`.
    let exponent = (bitcast<i32>(x) - 0x3f3504f3) >> 23;
    let offset = bitcast<f32>(bitcast<i32>(x) - (exponent << 23)) - 1.0;
    let ratio = offset / (offset + 2.0);
    let square = ratio * ratio;
    let series = 2.0 / 3.0 + square * (2.0 / 5.0 + square * (2.0 / 7.0 + square * (2.0 / 9.0)));
    return fma(f32(exponent), 0.6931472, offset + ratio * (square * series - offset));
}

// `ln(1 + e^x)`. The logarithm is a series, since adding 1 would round a small result away.
fn softplus(x: f32) -> f32 {
    let decay = exponential(-abs(x));
    let ratio = decay / (decay + 2.0);
    let s = ratio * ratio;
    let tail = 2.0 / 7.0 + s * (2.0 / 9.0 + s * (2.0 / 11.0 + s * (2.0 / 13.0)));
    return max(x, 0.0) + ratio * (2.0 + s * (2.0 / 3.0 + s * (2.0 / 5.0 + s * tail)));
}

fn erf(x: f32) -> f32 {
    let a = abs(capped(x, 4.0));
    if a < 1.0 {
        let s = a * a;
        let tail = -0.026715055 + s * (0.004921762 + s * -5.64806e-4);
        return x * (1.1283791 + s * (-0.37612343 + s * (0.11280317 + s * tail)));
    }
    let b = a - 1.0;
    let tail = 0.014041084 + b * (-0.002610483 + b * (3.2320767e-4 + b * -1.914797e-5));
    let power = -2.6684172 + b * (-3.8072052 + b * (-1.2164865 + b * (-0.059599657 + b * tail)));
    return with_sign_of(x, 1.0 - exponential(power * 0.6931472));
}

fn relu(x: f32) -> f32 { return select(max(x, 0.0), x, is_nan(x)); }
fn silu(x: f32) -> f32 { return x * sigmoid(x); }
fn gelu_tanh(x: f32) -> f32 { return x * sigmoid(x * (1.5957691 + 0.071354816 * (x * x))); }

fn gelu(x: f32) -> f32 {
    let a = abs(capped(x, 15.0));
    // The square of the leading 12 bits is exact, which matters in an exponent.
    let leading = from_bits(bitcast<u32>(a) & 0xfffff000);
    let density = exp_of_sum(-0.5 * leading * leading, -0.5 * (a - leading) * (a + leading));
    let t = 4.0 / (4.0 + a);
    let high = 0.0078662 + t * (0.035075158 + t * (0.046119936 + t * (-0.06022585 + t * 0.016071472)));
    let fit = 0.099748015 + t * (0.09948557 + t * (0.09561157 + t * (0.07138857 + t * (0.088859364 + t * high))));
    let tail = t * fit * density;
    return x * select(1.0 - tail, tail, x < 0.0);
}
