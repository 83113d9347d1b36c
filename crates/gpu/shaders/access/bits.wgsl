// Reads the operand `$` as integers of `$_BITS` bits, widened to 64: the low word and then the high one.
fn $_at(i: u32) -> vec2u {
    if $_BITS == 64 { return vec2u($[i / 2][i % 2 * 2], $[i / 2][i % 2 * 2 + 1]); }
    const BITS = min($_BITS, 32u);
    const PER_WORD = 32 / BITS;
    let word = i / PER_WORD;
    let top = $[word / 4][word % 4] << (32 - BITS - i % PER_WORD * BITS);
    if $_IS_SIGNED { return bitcast<vec2u>(vec2i(bitcast<i32>(top)) >> vec2u(32 - BITS, 31)); }
    return vec2u(top >> (32 - BITS), 0);
}
