// Chooses the experts of one token. Each thread finds an expert's rank by counting the better ones, which takes no
// rounds of elimination, and so two barriers however many are chosen.

const QUADS = (EXPERTS + 3) / 4;
var<workgroup> keys: array<vec4u, QUADS>;
// The experts, best first.
var<workgroup> order: array<u32, EXPERTS>;

// An integer that orders as the expert's logit does. Past the last expert it is below all.
fn key_of(token: u32, expert: u32) -> u32 {
    if expert >= EXPERTS { return 0; }
    let logit = logits_at(token * EXPERTS + expert);
    if is_nan(logit) { return 0xffffffff; }
    let magnitude = magnitude_bits(logit);
    return select(0x80000000 + magnitude, 0x80000000 - magnitude, bitcast<i32>(logit) < 0);
}

fn run(token: u32) {
    for (var quad = thread; quad < QUADS; quad += THREADS) {
        let i = 4 * quad;
        keys[quad] = vec4u(key_of(token, i), key_of(token, i + 1), key_of(token, i + 2), key_of(token, i + 3));
    }
    workgroupBarrier();
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        let own = vec4u(keys[expert / 4][expert % 4]);
        var better = vec4u();
        for (var quad = 0u; quad < QUADS; quad++) {
            let is_earlier = 4 * quad + vec4u(0, 1, 2, 3) < vec4u(expert);
            better += vec4u(keys[quad] > own - vec4u(is_earlier));
        }
        order[better.x + better.y + better.z + better.w] = expert;
    }
    workgroupBarrier();

    let start = token * EXPERTS;
    let highest = logits_at(start + order[0]);
    var sum = 0.0;
    for (var i = thread; i < p.counted; i += THREADS) { sum += exponential(logits_at(start + order[i]) - highest); }
    sum = total(vec4f(sum)).x;
    for (var i = thread; i < p.top; i += THREADS) {
        let expert = order[i];
        let share = exponential(logits_at(start + expert) - highest) / sum;
        chosen_put(token * p.top + i, vec2u(expert, 0));
        weights_put(token * p.top + i, share * select(1.0, scales_at(expert), HAS_SCALES));
    }
}
