// A workgroup takes four rows of all the experts of one token. Such rows are short, so its threads share out the pieces
// of all of them, and one reduction sums over columns and experts alike. Banks hand their sums on in `earlier`.
fn run(group: u32) {
    let token = group % p.tokens;
    let row = group / p.tokens * 4;
    let pieces = (p.columns + 15) / 16 / down_RUNS;
    var sums = vec4f();
    for (var i = thread; i < p.top * pieces; i += THREADS) {
        let choice = token * p.top + i / pieces;
        let expert = chosen_at(choice).x;
        if !has_rows(expert, row, 4) { continue; }
        let places = in_share(expert, row) + vec4u(0, 1, 2, 3);
        let rows = p.down_first_row + min(places, vec4u(p.stacked_rows - 1));
        let products = down_piece_products(choice, rows, i % pieces);
        sums += select(vec4f(), products * weights_at(choice), places < vec4u(p.stacked_rows));
    }
    sums = total(sums);
    if thread >= 4 || row + thread >= p.outputs { return; }
    let index = token * p.outputs + row + thread;
    var sum = sums[thread];
    if p.is_first == 0 { sum += earlier[index]; }
    if p.is_last == 0 { earlier[index] = sum; } else { finish_sum(token, row + thread, sum); }
}
