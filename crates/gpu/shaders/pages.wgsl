// One bank of a layer's KV cache, ordered by head, page, and keys before values. A *unit* is a quad of elements, or in
// q8_0 also the scale of 32 of them, which follows the codes. Keys lie by unit and then by position, and values the
// other way round, so that neighbouring threads of `flash.wgsl` read neighbouring units of both.

const QUADS = (HEAD_DIM + 3) / 4;

// The first unit of a page, plus the position within it.
fn slot(kv_head: u32, page_start: u32, position: u32) -> u32 {
    let page = page_table_at(page_start + position / PAGE_TOKENS).x;
    return (kv_head * p.pages + page) * 2 * UNITS * PAGE_TOKENS + position % PAGE_TOKENS;
}

fn key_unit(slot: u32, unit: u32) -> u32 { return slot + unit * PAGE_TOKENS; }

fn value_unit(slot: u32, unit: u32) -> u32 {
    let within = slot % PAGE_TOKENS;
    return slot - within + (PAGE_TOKENS + within) * UNITS + unit;
}
