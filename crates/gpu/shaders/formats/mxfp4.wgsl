// `$_VALUES` holds twice the value of each code, plus 128.
const $_RUNS = 2u;
const $_SPACING = 1u;
const $_ZERO = 128f;

fn $_codes(block: u32, piece: u32, half: u32) -> Codes {
    let exponent = $_narrow(block, 0) & 0xff;
    let scale = from_bits(select((exponent - 1) << 23, 0x200000u << (exponent % 2), exponent < 2));
    return Codes(looked_up(fields($_wide(block, 0), 4, half), $_VALUES), scale, 0.0);
}
