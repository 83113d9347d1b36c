fn run(group: u32) {
    let token = group % p.tokens;
    let row = group / p.tokens * 4;
    let gates = gate_products(token, row);
    let ups = up_products(token, row);
    let factor = norm_factor();
    if thread < 4 { finish_gated(token, row + thread, gates[thread] * factor, ups[thread] * factor); }
}
