// Products of two strided views.

fn load_left(batch: u32, token: u32, run: u32) -> mat4x4f {
    let start = left_place(batch) + token * p.left_step;
    var values = mat4x4f();
    for (var i = 0u; i < 16; i++) {
        if 16 * run + i < p.columns { values[i / 4][i % 4] = left_at(start + (16 * run + i) * p.left_column_step); }
    }
    return values;
}

fn load_right(batch: u32, tile: u32, row: u32, run: u32) -> mat4x4f {
    let start = right_place(batch) + min(64 * tile + row, p.outputs - 1) * p.right_step;
    var values = mat4x4f();
    for (var i = 0u; i < 16; i++) {
        if 16 * run + i < p.columns { values[i / 4][i % 4] = right_at(start + (16 * run + i) * p.right_column_step); }
    }
    return values;
}

fn finish(batch: u32, token: u32, tile: u32, lane: u32, sums: vec4f) {
    for (var i = 0u; i < 4; i++) {
        let column = 64 * tile + 16 * i + lane;
        if column < p.outputs { result_put((batch * p.tokens + token) * p.outputs + column, sums[i]); }
    }
}
