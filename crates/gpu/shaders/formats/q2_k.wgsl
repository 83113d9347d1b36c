const $_RUNS = 2u;
const $_SPACING = 2u;
const $_ZERO = 0f;

fn $_codes(block: u32, piece: u32, half: u32) -> Codes {
    let run = $_run_of(piece, half);
    let both = byte_of($_wide(block, 0), run);
    let bytes = fields($_wide(block, 1 + piece / 4 * 2 + piece % 2), 2, run / 2 % 4);
    return Codes(bytes, $_half(block, 0) * f32(both & 15), -$_half(block, 2) * f32(both >> 4));
}
