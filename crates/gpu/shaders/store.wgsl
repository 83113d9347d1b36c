// Rotates the new keys and stores them and the values in the KV cache, a quad of each for each thread.
fn run(group: u32) {
    let index = group * THREADS + thread;
    let quad = index % QUADS;
    let own_head = index / QUADS % p.bank_heads;
    let token = index / QUADS / p.bank_heads;
    if token >= p.tokens { return; }
    let head = (token * p.kv_heads + p.first_head + own_head) * HEAD_DIM;

    // Magnitudes order as their bits do, and so a NaN wins.
    var reach = vec2u();
    for (var i = quad / 8 * 32; HAS_SCALES && i < min(HEAD_DIM, quad / 8 * 32 + 32); i++) {
        reach = max(reach, vec2u(magnitude_bits(key_rotated(token, head, i)), magnitude_bits(value_at(head + i))));
    }
    let to = slot(own_head, page_starts_at(token).x, positions_at(token).x);
    let scale = QUADS + quad / 8;
    encode(key_unit(to, quad), key_unit(to, scale), key_rotated_quad(token, head, quad), reach.x);
    encode(value_unit(to, quad), value_unit(to, scale), value_rotated_quad(token, head, quad), reach.y);
}
