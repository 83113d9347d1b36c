fn load_left(batch: u32, token: u32, run: u32) -> mat4x4f { return input_row_run(token, run); }

fn load_right(batch: u32, tile: u32, row: u32, run: u32) -> mat4x4f {
    return first_weights(p.first_first_row + min(64 * tile + row, p.first_rows - 1), run);
}

fn finish(batch: u32, token: u32, tile: u32, lane: u32, sums: vec4f) {
    for (var i = 0u; i < 4; i++) { first_finish(token, 64 * tile + 16 * i + lane, sums[i]); }
}
