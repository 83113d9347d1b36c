// Reads the operand `$`, of float16 or bfloat16. This needs no support for `f16`.
fn $_pair(word: u32) -> vec2f {
    if $_IS_BRAIN_FLOAT { return bitcast<vec2f>(vec2u(word << 16, word & 0xffff0000)); }
    return unpack2x16float(word);
}
fn $_pairs(words: vec2u) -> vec4f { return vec4f($_pair(words.x), $_pair(words.y)); }
fn $_at(i: u32) -> f32 { return $_pair($[i / 8][i / 2 % 4] >> (i % 2 * 16)).x; }
fn $_quad(i: u32) -> vec4f { return $_pairs(vec2u($[i / 2][i % 2 * 2], $[i / 2][i % 2 * 2 + 1])); }
fn $_run(i: u32) -> mat4x4f {
    let low = $[2 * i];
    let high = $[2 * i + 1];
    return mat4x4f($_pairs(low.xy), $_pairs(low.zw), $_pairs(high.xy), $_pairs(high.zw));
}
