// IQ4_NL and IQ4_XS. `$_VALUES` holds the value of each code, plus 128.
const $_RUNS = 2u;
const $_SPACING = 1u;
const $_ZERO = 128f;

fn $_codes(block: u32, piece: u32, half: u32) -> Codes {
    var scale = $_half(block, 0);
    if $_BLOCK_LEN == 256 {
        let low = ($_narrow(block, 4) >> (4 * piece)) & 15;
        let high = ($_narrow(block, 2) >> (2 * piece)) & 3;
        scale *= f32(low | (high << 4)) - 32.0;
    }
    return Codes(looked_up(fields($_wide(block, piece), 4, half), $_VALUES), scale, 0.0);
}
