// What every matrix format gives. A row is cut into *pieces*, each of which is one 16-byte load of codes, so that
// neighbouring threads read neighbouring bytes. A piece holds one or two *runs* of 16 columns.

// Weight `i` is `scale * values[i] + minimum`.
struct Run { values: mat4x4f, scale: f32, minimum: f32 }
// A run of a block type before its codes, a byte each, have become floats.
struct Codes { bytes: vec4u, scale: f32, minimum: f32 }

fn dequantized(run: Run) -> mat4x4f {
    let minimum = vec4f(run.minimum);
    return run.values * run.scale + mat4x4f(minimum, minimum, minimum, minimum);
}

// Each byte less `zero`. Its bits are laid into the digits of a power of two, which is then subtracted: converting
// integers runs at a fraction of the rate of arithmetic, and would be slower than memory.
fn floats_of(word: u32, zero: f32) -> vec4f {
    let digits = vec4u(word, word, word >> 16, word >> 16) & vec4u(0xff, 0xff00, 0xff, 0xff00);
    let powers = vec4f(8388608.0, 32768.0, 8388608.0, 32768.0);
    return bitcast<vec4f>(digits | bitcast<vec4u>(powers)) - (powers + zero);
}

// The field of `bits` bits at `level` in each of 16 bytes.
fn fields(bytes: vec4u, bits: u32, level: u32) -> vec4u {
    return (bytes >> vec4u(bits * level)) & vec4u(0x01010101 * ((1u << bits) - 1));
}

// 16 bits, each as the fifth bit of a byte.
fn fifth_bits(bits: u32) -> vec4u {
    return ((((vec4u(bits) >> vec4u(0, 4, 8, 12)) & vec4u(15)) * 0x00204081) & vec4u(0x01010101)) << vec4u(4);
}

fn byte_of(bytes: vec4u, i: u32) -> u32 {
    let pair = select(bytes.xy, bytes.zw, i >= 8);
    return (select(pair.x, pair.y, i % 8 >= 4) >> (i % 4 * 8)) & 0xff;
}

// The byte of `table` for each of 16 codes.
fn looked_up(codes: vec4u, table: vec4u) -> vec4u {
    var bytes = vec4u();
    for (var shift = 0u; shift < 32; shift += 8) {
        let code = (codes >> vec4u(shift)) & vec4u(15);
        let is_odd = (code & vec4u(4)) != vec4u();
        let low = select(table.xxxx, table.yyyy, is_odd);
        let word = select(low, select(table.zzzz, table.wwww, is_odd), code >= vec4u(8));
        bytes |= ((word >> ((code & vec4u(3)) * 8)) & vec4u(0xff)) << vec4u(shift);
    }
    return bytes;
}

// The scale and minimum of 32 weights of Q4_K or Q5_K, from the first 16 bytes of their block.
fn scale_and_minimum(head: vec4u, i: u32) -> vec2f {
    let bytes = (head.yzw >> vec3u(i % 4 * 8)) & vec3u(0xff);
    let late = vec2u(bytes.z & 15, bytes.z >> 4) | ((bytes.xy >> vec2u(6)) << vec2u(4));
    return vec2f(exact_half(head.x), -exact_half(head.x >> 16)) * vec2f(select(bytes.xy & vec2u(63), late, i >= 4));
}
