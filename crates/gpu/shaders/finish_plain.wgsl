// Stores one result of the projection `$`, unless `row` is past this dispatch's share.
fn $_finish(token: u32, row: u32, sum: f32) {
    if row >= p.$_rows { return; }
    let column = p.$_first_output + row;
    let index = token * p.$_outputs + column;
    $_result_put(index, activate(sum + $_bias_at(column) + residual_at(index)));
}
