// `map.wgsl` for elements smaller than a word, which cannot be stored singly.
fn run(group: u32) {
    const PER_WORD = 32 / RESULT_BITS;
    let first = (group * THREADS + thread) * PER_WORD;
    if first >= p.count { return; }
    var word = 0u;
    for (var i = 0u; i < min(PER_WORD, p.count - first); i++) {
        word |= (item(first + i).x & ((1u << RESULT_BITS) - 1)) << (i * RESULT_BITS);
    }
    result[first / PER_WORD] = word;
}
