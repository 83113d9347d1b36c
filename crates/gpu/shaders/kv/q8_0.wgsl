alias Unit = u32;
const HAS_SCALES = true;

fn decoded(unit: u32, scale_unit: u32) -> vec4f {
    return vec4f(vec4i(bitcast<i32>(cache[unit])) << vec4u(24, 16, 8, 0) >> vec4u(24)) * from_bits(cache[scale_unit]);
}

// `reach` is the bits of the largest magnitude in the block. All its threads store the same scale.
fn encode(unit: u32, scale_unit: u32, values: vec4f, reach: u32) {
    let exact = capped(from_bits(reach), 127.0 * LARGEST_HALF) / 127.0;
    var bits = half_bits(exact);
    // A subnormal scale is so coarse that the nearest might clip.
    if bits < 0x400 && exact_half(bits) < exact { bits++; }
    let scale = exact_half(bits);
    let scaled = clamp(values, vec4f(-LARGEST), vec4f(LARGEST)) * select(1.0 / scale, 0.0, bits == 0);
    var codes = 0u;
    for (var i = 0u; i < 4; i++) {
        codes |= (bitcast<u32>(i32(nearest_even(clamp(scaled[i], -127.0, 127.0)))) & 0xff) << (8 * i);
    }
    cache[unit] = codes;
    cache[scale_unit] = bitcast<u32>(scale);
}
