// A tile holds 32 rows of the gate and then the same 32 of the other matrix, so one thread has both of a pair.

fn load_left(batch: u32, token: u32, run: u32) -> mat4x4f { return input_row_run(token, run); }

fn load_right(batch: u32, tile: u32, row: u32, run: u32) -> mat4x4f {
    let own = min(32 * tile + row % 32, p.gate_rows - 1);
    if row < 32 { return gate_weights(p.gate_first_row + own, run); }
    return up_weights(p.up_first_row + own, run);
}

fn finish(batch: u32, token: u32, tile: u32, lane: u32, sums: vec4f) {
    for (var i = 0u; i < 2; i++) { finish_gated(token, 32 * tile + 16 * i + lane, sums[i], sums[i + 2]); }
}
