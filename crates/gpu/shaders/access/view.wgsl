// The operand `$` as a view of four axes. Negative strides wrap around.
fn $_element(a: u32, b: u32, c: u32, d: u32) -> f32 {
    return $_at(p.$_offset + a * p.$_strides[0] + b * p.$_strides[1] + c * p.$_strides[2] + d * p.$_strides[3]);
}

// A quad along the last axis. Elements past its end are zero.
fn $_view(a: u32, b: u32, c: u32, quad: u32) -> vec4f {
    if $_HAS_QUADS {
        return $_quad((p.$_offset + a * p.$_strides[0] + b * p.$_strides[1] + c * p.$_strides[2]) / 4 + quad);
    }
    var values = vec4f();
    for (var i = 0u; i < 4; i++) {
        if 4 * quad + i < p.$_width { values[i] = $_element(a, b, c, 4 * quad + i); }
    }
    return values;
}
