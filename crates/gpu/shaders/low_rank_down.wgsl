// Multiplies the tokens of one slot by its down factor. A workgroup takes four rows for one token.
fn run(group: u32) {
    let token = group % p.tokens;
    if slots_at(token).x != p.slot { return; }
    let row = group / p.tokens * 4;
    let sums = down_products(token, row);
    if thread < 4 && row + thread < p.down_rows {
        narrow_put(token * p.rank + p.first_output + row + thread, sums[thread] * p.scale);
    }
}
