// Computes `item` for each element, and stores it at `destination`.
fn run(group: u32) {
    let index = group * THREADS + thread;
    if index < p.count { result_put(destination(index), item(index)); }
}
