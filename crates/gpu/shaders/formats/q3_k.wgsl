const $_RUNS = 2u;
const $_SPACING = 2u;
const $_ZERO = 4f;

fn $_codes(block: u32, piece: u32, half: u32) -> Codes {
    let run = $_run_of(piece, half);
    let low = fields($_wide(block, 2 + piece / 4 * 2 + piece % 2), 2, run / 2 % 4);
    let high = fields($_wide(block, piece % 2), 1, run / 2);
    let low_scale = ($_narrow(block, run % 8) >> (run / 8 * 4)) & 15;
    let high_scale = ($_narrow(block, 8 + run % 4) >> (run / 4 * 2)) & 3;
    return Codes(low | (high << vec4u(2)), $_half(block, 12) * (f32(low_scale | (high_scale << 4)) - 32.0), 0.0);
}
