const $_RUNS = 2u;
const $_SPACING = 2u;
const $_ZERO = 0f;

fn $_codes(block: u32, piece: u32, half: u32) -> Codes {
    let group = piece / 2 * 2 + half;
    let line = scale_and_minimum($_wide(block, 0), group);
    let high = fields($_wide(block, 1 + piece % 2), 1, group);
    return Codes(fields($_wide(block, 3 + piece), 4, half) | (high << vec4u(4)), line.x, line.y);
}
