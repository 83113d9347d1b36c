// A quad of the operand `$`, which is heads of `HEAD_DIM` end to end. Elements past the head's end are zero.
fn $_head_quad(head: u32, quad: u32) -> vec4f {
    if HEAD_DIM % 4 == 0 { return $_quad(head * (HEAD_DIM / 4) + quad); }
    var values = vec4f();
    for (var i = 0u; i < 4; i++) {
        if 4 * quad + i < HEAD_DIM { values[i] = $_at(head * HEAD_DIM + 4 * quad + i); }
    }
    return values;
}
