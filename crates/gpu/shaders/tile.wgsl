// Products with many tokens, where arithmetic is the limit. A workgroup takes 64 tokens and 64 rows, 32 columns at a
// time. Each of its 128 threads loads one run of each side into shared memory, so a weight is decoded once for 64
// tokens, and then keeps 8 × 4 sums in registers.
//
// It needs `load_left(batch, token, run)`, `load_right(batch, tile, row, run)` and `finish(batch, token, tile, lane,
// sums)`, where `sums` are those of rows `lane`, `lane + 16` and so on of the tile.

// One more than a line's 8 quads, so that neighbouring lines lie in different banks.
const STRIDE = 9u;
var<workgroup> lefts: array<vec4f, 64 * STRIDE>;
var<workgroup> rights: array<vec4f, 64 * STRIDE>;

fn four_lefts(i: u32) -> mat4x4f {
    return mat4x4f(lefts[i], lefts[i + STRIDE], lefts[i + 2 * STRIDE], lefts[i + 3 * STRIDE]);
}

fn four_rights(i: u32) -> mat4x4f {
    return mat4x4f(rights[i], rights[i + 16 * STRIDE], rights[i + 32 * STRIDE], rights[i + 48 * STRIDE]);
}

// Takes up to 64 tokens from `first_token`, of those below `end_token`.
fn multiply(batch: u32, tile: u32, first_token: u32, end_token: u32) {
    let lane = thread % 16;
    let own = thread / 16 * 8;

    var early = mat4x4f();
    var late = mat4x4f();
    let runs = (p.columns + 15) / 16;
    for (var first_run = 0u; first_run < runs; first_run += 2) {
        let line = thread / 2;
        let loaded = first_run + thread % 2;
        var left = mat4x4f();
        var right = mat4x4f();
        if loaded < runs {
            if first_token + line < end_token { left = load_left(batch, first_token + line, loaded); }
            right = load_right(batch, tile, line, loaded);
        }
        workgroupBarrier();
        for (var quad = 0u; quad < 4; quad++) {
            lefts[line * STRIDE + thread % 2 * 4 + quad] = left[quad];
            rights[line * STRIDE + thread % 2 * 4 + quad] = right[quad];
        }
        workgroupBarrier();
        // Threads whose tokens are all past the end only load.
        if first_token + own < end_token {
            for (var quad = 0u; quad < 8; quad++) {
                let rows = transpose(four_rights(lane * STRIDE + quad));
                early += rows * four_lefts(own * STRIDE + quad);
                late += rows * four_lefts((own + 4) * STRIDE + quad);
            }
        }
    }
    for (var i = 0u; i < 8; i++) {
        if first_token + own + i >= end_token { return; }
        finish(batch, first_token + own + i, tile, lane, select(early[i % 4], late[i % 4], i >= 4));
    }
}
