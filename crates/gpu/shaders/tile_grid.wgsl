// Gives each workgroup its tile. Those with the same rows are neighbours, so they find them in the cache.
fn run(group: u32) {
    let token_tiles = (p.tokens + 63) / 64;
    let rows = group / token_tiles;
    multiply(rows / p.row_tiles, rows % p.row_tiles, group % token_tiles * 64, p.tokens);
}
