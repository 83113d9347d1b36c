// Products with few tokens, where memory is the limit. A workgroup takes four rows for one token, and its threads
// take their pieces in turn. Those of one row and different tokens are neighbours, so they find it in the cache.
//
// With `NORMS`, the RMS norm before the product costs no dispatch: each thread sums the squares of what it reads
// anyway, and the common factor is applied to the finished sums.

var<private> squares: vec4f;

fn activations(token: u32, run: u32) -> mat4x4f {
    let x = input_row_run(token, run);
    if !NORMS { return x; }
    squares += x[0] * x[0] + x[1] * x[1] + x[2] * x[2] + x[3] * x[3];
    let scale = norm_row_run(0, run);
    return mat4x4f(x[0] * scale[0], x[1] * scale[1], x[2] * scale[2], x[3] * scale[3]);
}

fn norm_factor() -> f32 {
    if !NORMS { return 1.0; }
    return 1.0 / sqrt(sum_of(total(squares)) / f32(p.columns) + p.epsilon);
}

fn dot_run(run: Run, x: mat4x4f, has_minimum: bool) -> f32 {
    let w = run.values;
    let product = run.scale * sum_of(w[0] * x[0] + w[1] * x[1] + w[2] * x[2] + w[3] * x[3]);
    if has_minimum { return product + run.minimum * sum_of(x[0] + x[1] + x[2] + x[3]); }
    return product;
}
