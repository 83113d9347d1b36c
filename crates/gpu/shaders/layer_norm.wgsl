// A workgroup for each row. The mean is taken twice, the second time of what the first left, so that a row far from
// zero keeps its digits.

fn mean(own: f32) -> f32 { return total(vec4f(own)).x / f32(p.columns); }

fn run(group: u32) {
    let start = group * p.columns;
    var sum = 0.0;
    for (var i = thread; i < p.columns; i += THREADS) { sum += input_at(start + i); }
    let rough = mean(sum);
    sum = 0.0;
    for (var i = thread; i < p.columns; i += THREADS) { sum += input_at(start + i) - rough; }
    let rest = mean(sum);
    sum = 0.0;
    for (var i = thread; i < p.columns; i += THREADS) {
        let centered = settled(input_at(start + i) - rough) - rest;
        sum += centered * centered;
    }
    let factor = 1.0 / sqrt(mean(sum) + p.epsilon);
    for (var i = thread; i < p.columns; i += THREADS) {
        result_put(start + i, (settled(input_at(start + i) - rough) - rest) * factor * scale_at(i) + bias_at(i));
    }
}
