// Where element `index` of the shape `p.sizes` lies in `$`. Axes go from the innermost, and negative strides wrap.
fn $_place(index: u32) -> u32 {
    var rest = index;
    var place = p.$_offset;
    for (var axis = 0u; axis + 1 < AXES; axis++) {
        place += rest % p.sizes[axis] * p.$_strides[axis];
        rest /= p.sizes[axis];
    }
    return place + rest * p.$_strides[AXES - 1];
}
