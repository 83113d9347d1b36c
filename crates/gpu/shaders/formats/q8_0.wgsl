const $_RUNS = 1u;
const $_SPACING = 1u;
const $_ZERO = 128f;

fn $_codes(block: u32, piece: u32, half: u32) -> Codes {
    return Codes($_wide(block, piece) ^ vec4u(0x80808080), $_half(block, 0), 0.0);
}
