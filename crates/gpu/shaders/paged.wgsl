// Attention over the KV cache. A workgroup's rows are `p.tile_heads` heads of each of `p.tile_tokens` tokens. It reads
// the context's length from `positions`, so one dispatch serves every step. With several splits it leaves partial
// results for `merge.wgsl`. It needs `limited(scores)`.

var<private> own_head: u32;
var<private> first_head: u32;
var<private> own_split: u32;
// The tokens in hand, which belong to one sequence.
var<private> tokens: vec2u;
var<private> page_start: u32;
// The position of each row.
var<workgroup> row_positions: array<u32, ROWS>;

fn is_row(row: u32) -> bool {
    return tokens.x + row / p.tile_heads < tokens.y && first_head + row % p.tile_heads < p.group;
}

// Its place among all heads of all tokens.
fn row_index(row: u32) -> u32 {
    let token = tokens.x + row / p.tile_heads;
    return (token * p.kv_heads + p.first_head + own_head) * p.group + first_head + row % p.tile_heads;
}

fn locate(position: u32) -> u32 { return slot(own_head, page_start, position); }
fn load_key(at: u32, quad: u32) -> vec4f { return decoded(key_unit(at, quad), key_unit(at, QUADS + quad / 8)); }
fn load_value(at: u32, quad: u32) -> vec4f { return decoded(value_unit(at, quad), value_unit(at, QUADS + quad / 8)); }

fn masked(scores: vec4f, pack: u32, position: u32) -> vec4f {
    let i = 4 * pack;
    let own = vec4u(row_positions[i], row_positions[i + 1], row_positions[i + 2], row_positions[i + 3]);
    let within_group = min(first_head + (i + vec4u(0, 1, 2, 3)) % p.tile_heads, vec4u(p.group - 1));
    let biased = limited(scores) + distance_bias((p.first_head + own_head) * p.group + within_group, own, position);
    // A later position wraps around to a distance that no window has.
    return select(vec4f(minus_infinity()), biased, own - position < vec4u(p.window));
}

fn emit(row: u32, quad: u32, seen_sum: vec4f, seen_highest: f32, seen_all: f32) {
    if !is_row(row) { return; }
    var sum = seen_sum;
    var highest = seen_highest;
    var all = seen_all;
    // A sink is one more position of the first split, whose value is zero.
    if HAS_SINKS && own_split == 0 {
        let sink = sinks_at(row_index(row) % (p.kv_heads * p.group));
        highest = max(seen_highest, sink);
        let factors = relative(vec4f(seen_highest, sink, highest, highest), vec4f(highest));
        sum *= factors.x;
        all = all * factors.x + factors.y;
    }
    if p.splits == 1 {
        put_quad(row_index(row), quad, sum / all);
        return;
    }
    let partial = (row_index(row) * p.splits + own_split) * (QUADS + 1);
    partials[partial + quad] = sum;
    if quad == 0 { partials[partial + QUADS] = vec4f(highest, all, 0.0, 0.0); }
}

fn run(group: u32) {
    let head_tiles = (p.group + p.tile_heads - 1) / p.tile_heads;
    own_split = group % p.splits;
    first_head = group / p.splits % head_tiles * p.tile_heads;
    own_head = group / p.splits / head_tiles % p.bank_heads;
    let first_token = group / p.splits / head_tiles / p.bank_heads * p.tile_tokens;
    let end_token = min(p.tokens, first_token + p.tile_tokens);

    tokens = vec2u(first_token);
    while tokens.y < end_token {
        tokens.x = tokens.y;
        page_start = page_starts_at(tokens.x).x;
        var span = vec2u(0xffffffff, 0);
        for (; tokens.y < end_token && page_starts_at(tokens.y).x == page_start; tokens.y++) {
            let end = positions_at(tokens.y).x + 1;
            let begin = end - min(end, p.window);
            // A gap between windows may have no pages.
            if tokens.y > tokens.x && (begin > span.y || end < span.x) { break; }
            span = vec2u(min(span.x, begin), max(span.y, end));
        }
        for (var i = thread; i < KEY_QUADS * ROWS; i += THREADS) {
            let row = select(0, i % ROWS, is_row(i % ROWS));
            let token = tokens.x + row / p.tile_heads;
            queries[i] = query_rotated_quad(token, row_index(row) * HEAD_DIM, i / ROWS);
            if i < ROWS { row_positions[i] = positions_at(token).x; }
        }
        attend(span.x, span.y, own_split, p.splits);
    }
}
