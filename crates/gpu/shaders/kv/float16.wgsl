alias Unit = vec2u;
const HAS_SCALES = false;

fn decoded(unit: u32, scale_unit: u32) -> vec4f {
    let words = cache[unit];
    return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn encode(unit: u32, scale_unit: u32, values: vec4f, reach: u32) {
    var bits: vec4u;
    for (var i = 0u; i < 4; i++) { bits[i] = half_bits(capped(values[i], LARGEST_HALF)); }
    cache[unit] = bits.xz | (bits.yw << vec2u(16));
}
