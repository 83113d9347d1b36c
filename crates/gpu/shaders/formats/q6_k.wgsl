const $_RUNS = 2u;
const $_SPACING = 4u;
const $_ZERO = 32f;

fn $_codes(block: u32, piece: u32, half: u32) -> Codes {
    let run = $_run_of(piece, half);
    let high = fields($_wide(block, 8 + piece / 4 * 2 + piece % 2), 2, run / 2 % 4);
    let scale = $_half(block, 0) * (f32(byte_of($_wide(block, 12), run) ^ 0x80) - 128.0);
    return Codes(fields($_wide(block, piece), 4, half) | (high << vec4u(4)), scale, 0.0);
}
