// Adds to the base the products of one slot's narrow rows and its up factor, a result for each thread. The first slot's
// dispatch also copies the base of all other tokens, some of which later ones overwrite.
fn run(group: u32) {
    let token = (group * THREADS + thread) / p.rows;
    let row = (group * THREADS + thread) % p.rows;
    if token >= p.tokens { return; }
    let index = token * p.outputs + p.first_output + row;
    if slots_at(token).x != p.slot {
        if p.is_first != 0 { result_put(index, base_at(index)); }
        return;
    }
    var sums = vec4f();
    for (var own = 0u; own < (p.columns + 15) / 16; own++) {
        let w = up_weights(row, own);
        let x = narrow_row_run(token, own);
        sums += w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3];
    }
    result_put(index, base_at(index) + sum_of(sums));
}
