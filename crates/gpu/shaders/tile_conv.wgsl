// A convolution as a product: the result's positions are the tokens, and the groups are the batch. Windows are
// gathered as they are loaded.

// Where tap `tap` of the window at `token` finds its first channel, or `NOWHERE` in the padding.
const NOWHERE = 0xffffffffu;
fn tap_source(token: u32, tap: u32) -> u32 {
    var places = token;
    var taps = tap;
    var source = 0u;
    var step = p.channels;
    var is_inside = true;
    for (var axis = 0u; axis < AXES; axis++) {
        let at = places % p.places[axis] * p.strides[axis] + taps % p.taps[axis] * p.dilations[axis] - p.paddings[axis];
        is_inside = is_inside && at < p.lengths[axis];
        source += at * step;
        step *= p.lengths[axis];
        places /= p.places[axis];
        taps /= p.taps[axis];
    }
    return select(NOWHERE, source + places * step, is_inside);
}

fn load_left(batch: u32, token: u32, run: u32) -> mat4x4f {
    var values = mat4x4f();
    if WHOLE_TAPS {
        let source = tap_source(token, 16 * run / p.depth);
        if source != NOWHERE { values = input_run((source + batch * p.depth + 16 * run % p.depth) / 16); }
        return values;
    }
    for (var i = 0u; i < 16; i++) {
        let column = 16 * run + i;
        let source = tap_source(token, column / p.depth);
        if column < p.columns && source != NOWHERE {
            values[i / 4][i % 4] = input_at(source + batch * p.depth + column % p.depth);
        }
    }
    return values;
}

fn load_right(batch: u32, tile: u32, row: u32, run: u32) -> mat4x4f {
    return filters_row_run(batch * p.rows + min(64 * tile + row, p.rows - 1), run);
}

fn finish(batch: u32, token: u32, tile: u32, lane: u32, sums: vec4f) {
    for (var i = 0u; i < 4; i++) {
        let row = 64 * tile + 16 * i + lane;
        let column = batch * p.rows + row;
        let index = token * p.outputs + column;
        if row < p.rows { result_put(index, activate(sums[i] + bias_at(column) + residual_at(index))); }
    }
}
