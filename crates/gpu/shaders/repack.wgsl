// Sorts the bytes of blocks into the two planes that `formats/blocks.wgsl` reads, a word for each thread.

// Where byte `i` of the planes lies among the blocks.
fn source(i: u32) -> u32 {
    let size = p.wide_bytes + p.narrow_bytes;
    if i < p.narrow_start { return i / p.wide_bytes * size + p.wide_offset + i % p.wide_bytes; }
    let rest = i - p.narrow_start;
    return rest / p.narrow_bytes * size + select(0, p.wide_bytes, p.wide_offset == 0) + rest % p.narrow_bytes;
}

fn run(group: u32) {
    let first = (group * THREADS + thread) * 4;
    if first >= p.bytes { return; }
    var word = 0u;
    for (var i = 0u; i < min(4, p.bytes - first); i++) { word |= blocks_at(source(first + i)).x << (8 * i); }
    planes[first / 4] = word;
}
