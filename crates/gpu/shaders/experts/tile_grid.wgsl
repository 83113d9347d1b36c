// Gives each workgroup `TILE_ROWS` rows of an expert, and one tile of its choices. To `tile.wgsl` the expert is the
// batch, and a token is a place in `choices`. There are workgroups for the most tiles that any routing could fill.

var<workgroup> choices: array<u32, 64>;

fn run(group: u32) {
    let word = tile_word(group % p.tiles);
    let row_tile = group / p.tiles;
    let expert = scratch[word];
    let count = scratch[word + 2];
    if count == 0 || !has_rows(expert, row_tile * TILE_ROWS, TILE_ROWS) { return; }
    if thread < count { choices[thread] = scratch[order_word(scratch[word + 1] + thread)]; }
    workgroupBarrier();
    multiply(expert, row_tile, 0, count);
}
