// Element `i` of the head of `$` that starts at `head`, rotated by its token's row of `$_table`.
fn $_rotated(token: u32, head: u32, i: u32) -> f32 {
    let own = $_at(head + i);
    if i >= 2 * p.$_pairs { return own; }
    let is_second = select(i >= p.$_pairs, i % 2 == 1, $_ADJACENT);
    let distance = select(p.$_pairs, 1u, $_ADJACENT);
    let first = i - select(0, distance, is_second);
    let angle = token * 2 * p.$_pairs + select(first, first / 2, $_ADJACENT);
    let other = $_at(head + first + select(distance, 0, is_second));
    return own * $_table_at(angle) + select(-other, other, is_second) * $_table_at(angle + p.$_pairs);
}

// Quad `quad` of that head, which has `HEAD_DIM` elements. Those past the end are zero.
fn $_rotated_quad(token: u32, head: u32, quad: u32) -> vec4f {
    var values = vec4f();
    for (var i = 0u; i < 4; i++) {
        if 4 * quad + i < HEAD_DIM { values[i] = $_rotated(token, head, 4 * quad + i); }
    }
    return values;
}
