// Stores one result of a choice's gated product, unless this dispatch's share lacks the row.
fn finish_gated(choice: u32, expert: u32, row: u32, gate_sum: f32, up_sum: f32) {
    if !has_rows(expert, row, 1) { return; }
    let stacked = expert * p.outputs + row;
    result_put(choice * p.outputs + row, joined(gate_sum + gate_bias_at(stacked), up_sum + up_bias_at(stacked)));
}
