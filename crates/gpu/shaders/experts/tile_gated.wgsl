// A tile holds 32 rows of an expert's gate and then the same 32 of its other matrix.

fn load_left(expert: u32, place: u32, run: u32) -> mat4x4f { return input_row_run(choices[place] / p.top, run); }

fn load_right(expert: u32, tile: u32, row: u32, run: u32) -> mat4x4f {
    let own = readable(expert, 32 * tile + row % 32);
    if row < 32 { return gate_weights(p.gate_first_row + own, run); }
    return up_weights(p.up_first_row + own, run);
}

fn finish(expert: u32, place: u32, tile: u32, lane: u32, sums: vec4f) {
    for (var i = 0u; i < 2; i++) {
        finish_gated(choices[place], expert, 32 * tile + 16 * i + lane, sums[i], sums[i + 2]);
    }
}
