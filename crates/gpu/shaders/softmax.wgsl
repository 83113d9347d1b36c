// A workgroup for each row.
fn run(group: u32) {
    let start = group * p.columns;
    var highest = minus_infinity();
    for (var i = thread; i < p.columns; i += THREADS) { highest = max(highest, input_at(start + i)); }
    highest = largest(vec4f(highest)).x;
    var sum = 0.0;
    for (var i = thread; i < p.columns; i += THREADS) { sum += exponential(input_at(start + i) - highest); }
    sum = total(vec4f(sum)).x;
    for (var i = thread; i < p.columns; i += THREADS) {
        result_put(start + i, exponential(input_at(start + i) - highest) / sum);
    }
}
