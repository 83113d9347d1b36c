// Attention that never stores its scores. A workgroup has `4 * PACKS` query rows that share their keys, and walks the
// positions `THREADS` at a time:
//   1. Each thread scores one position against all rows.
//   2. The running maximum is raised, and what has been summed so far fades to match.
//   3. Each thread adds up one quad of the values, over its share of those positions.
//
// It needs `locate(position)`, `load_key(place, quad)`, `load_value(place, quad)`, `masked(scores, pack, position)`
// and `emit(row, quad, sum, highest, total)`.

const KEY_QUADS = (HEAD_DIM + 3) / 4;
const VALUE_QUADS = (VALUE_DIM + 3) / 4;
const ROWS = 4 * PACKS;
const SHARES = THREADS / VALUE_QUADS;

// By quad, and then by row. The caller fills it.
var<workgroup> queries: array<vec4f, KEY_QUADS * ROWS>;
var<workgroup> places: array<u32, THREADS>;
// By pack, and then by position. At the end it holds each thread's sums of four rows.
var<workgroup> weights: array<vec4f, 4 * THREADS>;

// `e^(scores - highest)`, which is 0 for a hidden score even if all are hidden.
fn relative(scores: vec4f, highest: vec4f) -> vec4f {
    return select(exp(scores - highest), vec4f(), bitcast<vec4u>(scores) == vec4u(0xff800000));
}

// Takes the positions from `begin` to `end`, skipping all but every `splits`-th step.
fn attend(begin: u32, end: u32, split: u32, splits: u32) {
    let own_quad = thread % VALUE_QUADS;
    let share = thread / VALUE_QUADS;
    var highest: array<vec4f, PACKS>;
    var totals: array<vec4f, PACKS>;
    var sums: array<mat4x4f, PACKS>;
    for (var pack = 0u; pack < PACKS; pack++) { highest[pack] = vec4f(minus_infinity()); }

    for (var first = begin + split * THREADS; first < end; first += splits * THREADS) {
        let position = min(first + thread, end - 1);
        let place = locate(position);
        var scores = array<vec4f, PACKS>();
        workgroupBarrier();
        places[thread] = place;
        for (var quad = 0u; quad < KEY_QUADS; quad++) {
            let key = load_key(place, quad);
            for (var pack = 0u; pack < PACKS; pack++) {
                let i = quad * ROWS + 4 * pack;
                scores[pack] += key * mat4x4f(queries[i], queries[i + 1], queries[i + 2], queries[i + 3]);
            }
        }

        for (var pack = 0u; pack < PACKS; pack++) {
            let seen = masked(scores[pack] * p.scale, pack, position);
            let own = select(vec4f(minus_infinity()), seen, first + thread < end);
            let top = max(highest[pack], largest(own));
            let fade = relative(highest[pack], top);
            let weight = relative(own, top);
            let old = sums[pack];
            sums[pack] = mat4x4f(old[0] * fade.x, old[1] * fade.y, old[2] * fade.z, old[3] * fade.w);
            totals[pack] = totals[pack] * fade + weight;
            highest[pack] = top;
            weights[pack * THREADS + thread] = weight;
        }
        workgroupBarrier();

        for (var i = share; share < SHARES && i < min(THREADS, end - first); i += SHARES) {
            let value = load_value(places[i], own_quad);
            for (var pack = 0u; pack < PACKS; pack++) {
                let weight = weights[pack * THREADS + i];
                sums[pack] += mat4x4f(value * weight.x, value * weight.y, value * weight.z, value * weight.w);
            }
        }
    }

    for (var pack = 0u; pack < PACKS; pack++) {
        let all = total(totals[pack]);
        workgroupBarrier();
        for (var i = 0u; i < 4; i++) { weights[i * THREADS + thread] = sums[pack][i]; }
        workgroupBarrier();
        let tops = highest[pack];
        for (var i = share; share < SHARES && i < 4; i += SHARES) {
            var sum = vec4f();
            for (var other = 0u; other < SHARES; other++) {
                sum += weights[i * THREADS + other * VALUE_QUADS + own_quad];
            }
            emit(4 * pack + i, own_quad, sum, tops[i], all[i]);
        }
    }
}

// Stores the part of a quad that lies within row `row` of the result.
fn put_quad(row: u32, quad: u32, values: vec4f) {
    for (var i = 0u; i < 4; i++) {
        if 4 * quad + i < VALUE_DIM { result_put(row * VALUE_DIM + 4 * quad + i, values[i]); }
    }
}
