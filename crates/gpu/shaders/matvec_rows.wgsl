// The products of one token with one piece of four rows of the matrix `$`.
fn $_piece_products(token: u32, rows: vec4u, piece: u32) -> vec4f {
    var sums = vec4f();
    for (var half = 0u; half < $_RUNS; half++) {
        let x = activations(token, $_run_of(piece, half));
        sums += vec4f(
            dot_run($_piece(rows.x, piece, half), x, $_HAS_MINIMUM),
            dot_run($_piece(rows.y, piece, half), x, $_HAS_MINIMUM),
            dot_run($_piece(rows.z, piece, half), x, $_HAS_MINIMUM),
            dot_run($_piece(rows.w, piece, half), x, $_HAS_MINIMUM),
        );
    }
    return sums;
}

// The same with the whole of four rows, from `row` of this dispatch's share.
fn $_products(token: u32, row: u32) -> vec4f {
    let rows = p.$_first_row + min(row + vec4u(0, 1, 2, 3), vec4u(p.$_rows - 1));
    var sums = vec4f();
    squares = vec4f();
    for (var piece = thread; piece < (p.columns + 15) / 16 / $_RUNS; piece += THREADS) {
        sums += $_piece_products(token, rows, piece);
    }
    return total(sums);
}
