// Joins the partial results of `paged.wgsl`, an element for each thread.
fn item(index: u32) -> f32 {
    const SIZE = (HEAD_DIM + 3) / 4 * 4 + 4;
    let first = index / HEAD_DIM * p.splits * SIZE;
    var highest = -LARGEST;
    for (var i = 0u; i < p.splits; i++) { highest = max(highest, partials_at(first + i * SIZE + SIZE - 4)); }
    var sums = vec2f();
    for (var i = 0u; i < p.splits; i++) {
        let partial = first + i * SIZE;
        let weight = exp(max(partials_at(partial + SIZE - 4) - highest, -200.0));
        sums += weight * vec2f(partials_at(partial + index % HEAD_DIM), partials_at(partial + SIZE - 3));
    }
    return sums.x / sums.y;
}
