// The gated delta rule. The columns of a head's matrix do not depend on each other, so a workgroup keeps `COLUMNS` of
// them in registers along a whole run of tokens, each shared out among `SHARES` threads. Every token has workgroups,
// which leave at once unless it starts a run.
//
// The query meets the matrix as it was before the token, and the update's part is added through `query · key`. So one
// exchange serves both products, and a token costs one barrier. What does not depend on the matrix is staged in shared
// memory, `CHUNK` tokens at a time.
//
// `matrices` lie by head, slot, quad of the key, and column. If a call is cut into spans, a run that goes on leaves its
// matrix in `handed`, whose two halves take turns.

const COLUMNS = THREADS / SHARES;
const QUADS = (KEY_DIM + 3) / 4;
const OWN = (QUADS + SHARES - 1) / SHARES;
const LINE = OWN * SHARES;
const CHUNK = 8 / ((KEY_DIM + 255) / 256);
const LANES = THREADS / CHUNK;

struct Token { decay: f32, strength: f32, key_factor: f32, query_factor: f32, overlap: f32, saved: i32, goes_on: u32 }

// Not yet divided by their lengths.
var<workgroup> queries: array<vec4f, CHUNK * LINE>;
var<workgroup> keys: array<vec4f, CHUNK * LINE>;
var<workgroup> values: array<f32, CHUNK * COLUMNS>;
// Each thread's part of `query · query`, `key · key` and `query · key`.
var<workgroup> dots: array<vec3f, THREADS>;
var<workgroup> staged: array<Token, CHUNK>;
// Each thread's part of the products with the key and the query. Neighbouring tokens use different halves.
var<workgroup> parts: array<vec2f, 2 * THREADS>;

// A quad of the query or key at `start` of the input. Elements past its end are zero.
fn vector_quad(start: u32, quad: u32) -> vec4f {
    if (KEY_DIM | VALUE_DIM) % 4 == 0 && quad < QUADS { return input_quad(start / 4 + quad); }
    var elements = vec4f();
    for (var i = 0u; i < 4; i++) {
        if 4 * quad + i < KEY_DIM { elements[i] = input_at(start + 4 * quad + i); }
    }
    return elements;
}

fn stage(first: u32, head: u32, first_column: u32) {
    let line = thread / LANES;
    let token = first + line;
    let key_width = p.key_heads * KEY_DIM;
    let row = token * (2 * key_width + p.heads * VALUE_DIM);
    let query_start = row + select(head / (p.heads / p.key_heads), head % p.key_heads, IS_TILED) * KEY_DIM;
    workgroupBarrier();
    if token < p.end_token {
        var own = vec3f();
        for (var quad = thread % LANES; quad < LINE; quad += LANES) {
            let query = vector_quad(query_start, quad);
            let key = vector_quad(query_start + key_width, quad);
            queries[line * LINE + quad] = query;
            keys[line * LINE + quad] = key;
            own += vec3f(dot(query, query), dot(key, key), dot(query, key));
        }
        dots[thread] = own;
        for (var i = thread % LANES; i < COLUMNS; i += LANES) {
            let column = min(first_column + i, VALUE_DIM - 1);
            values[line * COLUMNS + i] = input_at(row + 2 * key_width + head * VALUE_DIM + column);
        }
    }
    workgroupBarrier();
    if thread < CHUNK && first + thread < p.end_token { staged[thread] = summary(first + thread, head, thread); }
    workgroupBarrier();
}

fn summary(token: u32, head: u32, line: u32) -> Token {
    var sums = vec3f();
    for (var lane = 0u; lane < LANES; lane++) { sums += dots[line * LANES + lane]; }
    let gate = token * p.heads + head;
    return Token(
        exponential(rates_at(head) * softplus(steps_at(gate) + step_biases_at(head))),
        sigmoid(strengths_at(gate)),
        1.0 / sqrt(sums.y + p.epsilon),
        1.0 / sqrt((sums.x + p.epsilon) * f32(KEY_DIM)),
        sums.z,
        target_of(token),
        u32(token + 1 < p.tokens && source_of(token + 1) == CARRIED),
    );
}

fn run(group: u32) {
    const TILES = (VALUE_DIM + COLUMNS - 1) / COLUMNS;
    const MATRIX = QUADS * VALUE_DIM;
    let start = p.first_token + group / TILES / p.bank_heads;
    let source = source_of(start);
    if source == CARRIED && start > p.first_token { return; }
    let own_head = group / TILES % p.bank_heads;
    let head = p.first_head + own_head;
    let first_column = group % TILES * COLUMNS;
    let column = first_column + thread % COLUMNS;
    let first_quad = thread / COLUMNS * OWN;
    // How many of this thread's quads exist, and where the first lies in a matrix.
    let held = select(0, min(OWN, QUADS - min(first_quad, QUADS)), column < VALUE_DIM);
    let offset = first_quad * VALUE_DIM + column;

    var state = array<vec4f, OWN>();
    for (var i = 0u; i < OWN; i++) {
        if i < held && source >= 0 {
            state[i] = matrices[(own_head * p.slots + u32(source)) * MATRIX + offset + i * VALUE_DIM];
        } else if i < held && source == CARRIED {
            state[i] = handed[(2 * own_head + p.span % 2) * MATRIX + offset + i * VALUE_DIM];
        }
    }

    for (var token = start; token < p.end_token; token++) {
        let line = (token - start) % CHUNK;
        if line == 0 { stage(token, head, first_column); }
        let own = staged[line];
        let vectors = line * LINE + first_quad;
        var with_key = vec4f();
        var with_query = vec4f();
        for (var i = 0u; i < OWN; i++) {
            with_key += keys[vectors + i] * state[i];
            with_query += queries[vectors + i] * state[i];
        }
        let half = token % 2 * THREADS;
        parts[half + thread] = vec2f(sum_of(with_key), sum_of(with_query));
        workgroupBarrier();
        var products = vec2f();
        for (var share = 0u; share < SHARES; share++) { products += parts[half + share * COLUMNS + thread % COLUMNS]; }
        products *= own.decay;

        let surprise = values[line * COLUMNS + thread % COLUMNS] - products.x * own.key_factor;
        let change = own.strength * surprise * own.key_factor;
        for (var i = 0u; i < OWN; i++) { state[i] = state[i] * own.decay + keys[vectors + i] * change; }
        if thread < COLUMNS && column < VALUE_DIM {
            let index = (token * p.heads + head) * VALUE_DIM + column;
            result_put(index, (products.y + own.overlap * change) * own.query_factor);
        }
        if own.saved >= 0 {
            let to = (own_head * p.slots + u32(own.saved)) * MATRIX + offset;
            for (var i = 0u; i < OWN; i++) {
                if i < held { matrices[to + i * VALUE_DIM] = state[i]; }
            }
        }
        if own.goes_on == 0 { return; }
    }
    for (var i = 0u; i < OWN; i++) {
        if i < held { handed[(2 * own_head + (p.span + 1) % 2) * MATRIX + offset + i * VALUE_DIM] = state[i]; }
    }
}
