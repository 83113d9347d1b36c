// Attention over strided views. A workgroup's rows are neighbouring queries of one head.

var<private> batch: u32;
var<private> head: u32;
var<private> first_query: u32;

fn locate(position: u32) -> u32 { return position; }
fn own_query(row: u32) -> u32 { return min(first_query + row, p.queries - 1); }
fn load_key(position: u32, quad: u32) -> vec4f { return key_view(batch, head / p.group, position, quad); }
fn load_value(position: u32, quad: u32) -> vec4f { return value_view(batch, head / p.group, position, quad); }

fn masked(scores: vec4f, pack: u32, position: u32) -> vec4f {
    var addends: vec4f;
    for (var i = 0u; i < 4; i++) { addends[i] = mask_element(batch, head, own_query(4 * pack + i), position); }
    return select(scores + addends, addends, addends < vec4f(p.hides));
}

fn emit(row: u32, quad: u32, sum: vec4f, highest: f32, all: f32) {
    if first_query + row >= p.queries { return; }
    let spoilt = vec4f(select(not_a_number(), 0.0, p.zero_nan != 0));
    let index = (batch * p.queries + first_query + row) * p.heads + head;
    put_quad(index, quad, select(sum / all, spoilt, is_nan(all) || all == 0.0));
}

fn run(group: u32) {
    let tiles = (p.queries + ROWS - 1) / ROWS;
    first_query = group % tiles * ROWS;
    head = group / tiles % p.heads;
    batch = group / tiles / p.heads;
    for (var i = thread; i < KEY_QUADS * ROWS; i += THREADS) {
        queries[i] = query_view(batch, head, own_query(i % ROWS), i / ROWS);
    }
    attend(0, p.keys, 0, 1);
}
