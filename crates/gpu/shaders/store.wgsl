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
    var key = key_rotated_quad(token, head, quad);
    var value = value_rotated_quad(token, head, quad);
    // With a weight of zero, a NaN value would reach the earlier queries of its workgroup. A NaN key is masked.
    var is_spoilt = false;
    if HEAD_DIM % 4 == 0 {
        for (var i = 0u; i < QUADS; i++) { is_spoilt |= has_nan(value_quad(head / 4 + i)); }
    } else {
        for (var i = 0u; i < HEAD_DIM; i++) { is_spoilt |= is_nan(value_at(head + i)); }
    }
    if is_spoilt {
        key = vec4f(not_a_number());
        value = vec4f();
        reach = vec2u(magnitude_bits(key.x), 0);
    }
    let to = slot(own_head, page_starts_at(token).x, positions_at(token).x);
    let scale = QUADS + quad / 8;
    encode(key_unit(to, quad), key_unit(to, scale), key, reach.x);
    encode(value_unit(to, quad), value_unit(to, scale), value, reach.y);
}
