// Stores one result of a gated product, unless `row` is past this dispatch's share.
fn finish_gated(token: u32, row: u32, gate_sum: f32, up_sum: f32) {
    if row >= p.gate_rows { return; }
    let column = p.first_output + row;
    result_put(token * p.outputs + column, activate(gate_sum + gate_bias_at(column)) * (up_sum + up_bias_at(column)));
}
