// Q5_0 and Q5_1.
const $_RUNS = 2u;
const $_SPACING = 1u;
const $_ZERO = select(16f, 0f, $_HAS_MINIMUM);

fn $_codes(block: u32, piece: u32, half: u32) -> Codes {
    let high = fifth_bits($_narrow(block, $_NARROW_BYTES - 4 + 2 * half));
    var codes = Codes(fields($_wide(block, 0), 4, half) | high, $_half(block, 0), 0.0);
    if $_HAS_MINIMUM { codes.minimum = $_half(block, 2); }
    return codes;
}
