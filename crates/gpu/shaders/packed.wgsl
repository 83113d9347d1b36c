// Attention among sequences that lie end to end. A workgroup's rows are one head of neighbouring tokens, which it takes
// a sequence at a time.

var<private> head: u32;
// The tokens in hand, which have one span.
var<private> tokens: vec2u;

fn locate(key: u32) -> u32 { return key * p.kv_heads + head / (p.heads / p.kv_heads); }
fn load_key(at: u32, quad: u32) -> vec4f { return key_head_quad(at, quad); }
fn load_value(at: u32, quad: u32) -> vec4f { return value_head_quad(at, quad); }
fn span_of(token: u32) -> vec2u { return vec2u(spans_at(2 * token).x, spans_at(2 * token + 1).x); }

fn masked(scores: vec4f, pack: u32, key: u32) -> vec4f {
    let own = min(tokens.x + 4 * pack + vec4u(0, 1, 2, 3), vec4u(tokens.y - 1));
    let is_near = (own <= vec4u(key + p.before)) & (vec4u(key) <= own + p.after);
    return select(vec4f(minus_infinity()), scores + distance_bias(vec4u(head), own, key), is_near);
}

fn emit(row: u32, quad: u32, sum: vec4f, highest: f32, all: f32) {
    if tokens.x + row < tokens.y { put_quad((tokens.x + row) * p.heads + head, quad, sum / all); }
}

fn run(group: u32) {
    head = group % p.heads;
    tokens = vec2u(group / p.heads * ROWS);
    let end_token = min(p.tokens, tokens.x + ROWS);
    while tokens.y < end_token {
        tokens.x = tokens.y;
        let span = span_of(tokens.x);
        while tokens.y < end_token && all(span_of(tokens.y) == span) { tokens.y++; }
        for (var i = thread; i < KEY_QUADS * ROWS; i += THREADS) {
            queries[i] = query_head_quad(min(tokens.x + i % ROWS, tokens.y - 1) * p.heads + head, i / ROWS);
        }
        attend(max(span.x, tokens.x - min(tokens.x, p.before)), min(span.y, tokens.y + p.after), 0, 1);
    }
}
