const $_RUNS = 2u;
const $_SPACING = 2u;
const $_ZERO = 0f;

fn $_codes(block: u32, piece: u32, half: u32) -> Codes {
    let line = scale_and_minimum($_wide(block, 0), piece / 2 * 2 + half);
    return Codes(fields($_wide(block, 1 + piece), 4, half), line.x, line.y);
}
