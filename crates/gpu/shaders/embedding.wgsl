// Decodes rows of `table`, a run for each thread. The rows of other banks are left to their own dispatches.
fn run(group: u32) {
    let runs = (p.columns + 15) / 16;
    let token = (group * THREADS + thread) / runs;
    let own = (group * THREADS + thread) % runs;
    if token >= p.tokens { return; }
    let row = ids_at(token).x - p.first_row;
    if row >= p.rows { return; }
    var values = table_weights(row, own);
    for (var i = 0u; i < 16; i++) {
        if 16 * own + i < p.columns { result_put(token * p.columns + 16 * own + i, values[i / 4][i % 4]); }
    }
}
