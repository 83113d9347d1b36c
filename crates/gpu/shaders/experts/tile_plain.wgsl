// Leaves each choice's products to `combine.wgsl`.

fn load_left(expert: u32, place: u32, run: u32) -> mat4x4f { return input_row_run(choices[place], run); }

fn load_right(expert: u32, tile: u32, row: u32, run: u32) -> mat4x4f {
    return down_weights(p.down_first_row + readable(expert, 64 * tile + row), run);
}

fn finish(expert: u32, place: u32, tile: u32, lane: u32, sums: vec4f) {
    for (var i = 0u; i < 4; i++) {
        let row = 64 * tile + 16 * i + lane;
        if has_rows(expert, row, 1) { scratch[products_word(choices[place], p.outputs) + row] = bitcast<u32>(sums[i]); }
    }
}
