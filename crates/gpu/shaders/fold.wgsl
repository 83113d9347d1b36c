// Folds each place of a window that slides along an axis; a reduction is a window with one place. `TOGETHER` gives a
// result to a workgroup, and otherwise to a thread. `SIGN` is 0 for a sum, 1 for a maximum and -1 for a minimum.

fn combine(a: f32, b: f32) -> f32 {
    if SIGN == 0 { return a + b; }
    return select(max(a, b), not_a_number(), is_nan(a) || is_nan(b));
}

fn run(group: u32) {
    let index = select(group * THREADS + thread, group, TOGETHER);
    if index >= p.count { return; }
    let start = index / p.inner / p.places * p.length * p.inner + index % p.inner;
    let first = index / p.inner % p.places * p.stride - p.padding;
    let flip = select(1.0, -1.0, SIGN < 0);
    let nothing = select(minus_infinity(), 0.0, SIGN == 0);
    const STEP = select(1u, THREADS, TOGETHER);

    // In blocks, so that a long sum adds numbers of like size.
    var whole = nothing;
    for (var tap = select(0, thread, TOGETHER); tap < p.taps;) {
        var block = nothing;
        for (let end = min(p.taps, tap + 32 * STEP); tap < end; tap += STEP) {
            let at = first + tap * p.dilation;
            if at < p.length { block = combine(block, flip * input_at(start + at * p.inner)); }
        }
        whole = combine(whole, block);
    }
    if TOGETHER {
        let sums = total(vec4f(whole, f32(is_nan(whole)), 0.0, 0.0));
        let top = select(largest(vec4f(whole)).x, not_a_number(), sums.y > 0.0);
        whole = select(top, sums.x, SIGN == 0);
    }
    if !TOGETHER || thread == 0 { result_put(index, flip * whole); }
}
