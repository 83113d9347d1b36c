// A workgroup for each run. Its `bias` has the shape of the result.
fn run(group: u32) {
    let start = group * p.columns;
    var squares = 0.0;
    for (var i = thread; i < p.columns; i += THREADS) { squares += input_at(start + i) * input_at(start + i); }
    let factor = 1.0 / sqrt(total(vec4f(squares)).x / f32(p.columns) + p.epsilon);
    for (var i = thread; i < p.columns; i += THREADS) {
        result_put(start + i, input_at(start + i) * factor * scale_at(i) + bias_at(start + i));
    }
}
