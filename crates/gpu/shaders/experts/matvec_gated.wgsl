// A workgroup takes four rows for one choice.
fn run(group: u32) {
    let choices = p.tokens * p.top;
    let choice = group % choices;
    let row = group / choices * 4;
    let expert = chosen_at(choice).x;
    if !has_rows(expert, row, 4) { return; }
    let gates = gate_products(choice / p.top, in_share(expert, row));
    let ups = up_products(choice / p.top, in_share(expert, row));
    let factor = norm_factor();
    if thread < 4 { finish_gated(choice, expert, row + thread, gates[thread] * factor, ups[thread] * factor); }
}
