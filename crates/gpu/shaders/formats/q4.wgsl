// Q4_0 and Q4_1.
const $_RUNS = 2u;
const $_SPACING = 1u;
const $_ZERO = select(8f, 0f, $_HAS_MINIMUM);

fn $_codes(block: u32, piece: u32, half: u32) -> Codes {
    var codes = Codes(fields($_wide(block, 0), 4, half), $_half(block, 0), 0.0);
    if $_HAS_MINIMUM { codes.minimum = $_half(block, 2); }
    return codes;
}
