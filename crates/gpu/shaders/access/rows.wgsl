// Run `run` of a row of the float operand `$`, which has `p.columns` columns. Those past the end are zero.
fn $_row_run(row: u32, run: u32) -> mat4x4f {
    if WHOLE_RUNS { return $_run(row * (p.columns / 16) + run); }
    var values = mat4x4f();
    for (var i = 0u; i < 16; i++) {
        let column = 16 * run + i;
        if column < p.columns { values[i / 4][i % 4] = $_at(row * p.columns + column); }
    }
    return values;
}
