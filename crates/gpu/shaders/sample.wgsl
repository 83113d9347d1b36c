// Chooses a token from each row of logits, a workgroup for each. Nothing is sorted: top-k, top-p and the draw itself
// are each a search for the key at which a running sum reaches its goal, by histograms of 11 bits at a time. The sums
// are integers, so the outcome does not depend on the order in which threads arrive.

const BINS = 2048u;
const OWN_BINS = BINS / THREADS;
// What a search adds up, and in which order.
const COUNT_BY_LOGIT = 0u;
const MASS_BY_LOGIT = 1u;
const MASS_BY_ID = 2u;

var<workgroup> bins: array<atomic<u32>, BINS>;
var<workgroup> running: array<u32, THREADS>;
// The chosen bin, and what is left of the goal within it.
var<workgroup> found: vec2u;
var<workgroup> lowest_id: atomic<u32>;

// This row's part of `work`, which holds whole quads.
var<private> start: u32;
var<private> quads: u32;
var<private> best: f32;
var<private> temperature: f32;
// Tokens below either are out.
var<private> least_key: u32;
var<private> least_weight: f32;
// Makes the weights add up to 2^31.
var<private> mass_scale: f32;

fn logits_of(quad: u32) -> vec4f {
    let i = start + 4 * quad;
    return vec4f(work[i], work[i + 1], work[i + 2], work[i + 3]);
}

// Integers in the order of the floats, where the two zeros tie.
fn keys_of(x: vec4f) -> vec4u {
    let bits = bitcast<vec4u>(x);
    return select(bits | vec4u(0x80000000), ~bits + 1, bits >= vec4u(0x80000000));
}

// Each token's probability as a share of the likeliest one's, or 0 if it is out.
fn weights_of(x: vec4f) -> vec4f {
    let weights = select(exp(max((x - best) / temperature, vec4f(-200.0))), vec4f(1.0), x == vec4f(best));
    return select(vec4f(), weights, (keys_of(x) >= vec4u(least_key)) & (weights >= vec4f(least_weight)));
}

// The lowest id that any thread gives. Those with none give all ones.
fn first_of(id: u32) -> u32 {
    workgroupBarrier();
    if thread == 0 { atomicStore(&lowest_id, 0xffffffff); }
    workgroupBarrier();
    if id != 0xffffffff { atomicMin(&lowest_id, id); }
    workgroupBarrier();
    return atomicLoad(&lowest_id);
}

// The sum of `own` over the threads up to this one. `running` is left with all of those.
fn running_sum(own: u32) -> u32 {
    var sum = own;
    running[thread] = sum;
    for (var distance = 1u; distance < THREADS; distance *= 2) {
        workgroupBarrier();
        if thread >= distance { sum += running[thread - distance]; }
        workgroupBarrier();
        running[thread] = sum;
    }
    workgroupBarrier();
    return sum;
}

// The highest key such that it and those above hold `count`, or else `share` of the whole, and at least 1.
fn search(kind: u32, count: u32, share: f32) -> u32 {
    var prefix = 0u;
    var goal = count;
    for (var shift = select(22, 11, kind == MASS_BY_ID); shift >= 0; shift -= 11) {
        for (var i = thread; i < BINS; i += THREADS) { atomicStore(&bins[i], 0); }
        workgroupBarrier();
        for (var quad = thread; quad < quads; quad += THREADS) {
            let x = logits_of(quad);
            let ids = 4 * quad + vec4u(0, 1, 2, 3);
            let digits = select(keys_of(x), BINS * BINS - 1 - ids, kind == MASS_BY_ID) >> vec4u(u32(shift));
            let amounts = select(vec4u(weights_of(x) * mass_scale + 0.5), vec4u(1), kind == COUNT_BY_LOGIT);
            for (var i = 0u; i < 4; i++) {
                if digits[i] / BINS == prefix && amounts[i] > 0 { atomicAdd(&bins[digits[i] % BINS], amounts[i]); }
            }
        }
        workgroupBarrier();

        let top = BINS - 1 - thread * OWN_BINS;
        var own = 0u;
        for (var i = 0u; i < OWN_BINS; i++) { own += atomicLoad(&bins[top - i]); }
        var before = running_sum(own) - own;
        if goal == 0 { goal = max(1, u32(ceil(share * f32(running[THREADS - 1])))); }
        goal = min(goal, running[THREADS - 1]);
        for (var i = 0u; i < OWN_BINS; i++) {
            let amount = atomicLoad(&bins[top - i]);
            if before < goal && goal <= before + amount { found = vec2u(top - i, goal - before); }
            before += amount;
        }
        workgroupBarrier();
        prefix = prefix * BINS + found.x;
        goal = found.y;
    }
    return prefix;
}

// Copies the row's candidates to `work`. Gives the first id whose logit is a NaN or positive infinity.
fn copy_row(row: u32, candidates: u32) -> u32 {
    var spoilt = 0xffffffffu;
    for (var quad = thread; quad < (p.vocabulary + 3) / 4; quad += THREADS) {
        for (var id = 4 * quad; id < 4 * quad + 4; id++) {
            let logit = logits_at(row * p.vocabulary + min(id, p.vocabulary - 1));
            if is_nan(logit) || bitcast<u32>(logit) == 0x7f800000 { spoilt = min(spoilt, id); }
            work[start + id] = select(minus_infinity(), logit, id < candidates);
        }
    }
    return first_of(spoilt);
}

fn apply_changes(first: u32, end: u32, candidates: u32) {
    storageBarrier();
    for (var i = first + thread; i < end; i += THREADS) {
        let id = changed_at(i).x;
        if id >= candidates { continue; }
        let biased = min(work[start + id] + changes_at(3 * i), LARGEST);
        let factor = changes_at(3 * i + 1);
        work[start + id] = min(select(biased / factor, biased * factor, biased < 0.0) + changes_at(3 * i + 2), LARGEST);
    }
    storageBarrier();
}

fn choose(row: u32) -> u32 {
    let candidates = min(counts_at(4 * row).x, p.vocabulary);
    let top_k = counts_at(4 * row + 1).x;
    let filters = filters_quad(row);
    start = row * ((p.vocabulary + 3) / 4 * 4);
    quads = (candidates + 3) / 4;
    let spoilt = copy_row(row, candidates);
    if spoilt != 0xffffffff { return bitcast<u32>(SPOILT - i32(spoilt)); }
    apply_changes(counts_at(4 * row + 2).x, counts_at(4 * row + 3).x, candidates);

    best = minus_infinity();
    var best_id = 0xffffffffu;
    for (var quad = thread; quad < quads; quad += THREADS) {
        let x = logits_of(quad);
        for (var i = 0u; i < 4; i++) {
            if x[i] > best {
                best = x[i];
                best_id = 4 * quad + i;
            }
        }
    }
    let own_best = best;
    best = largest(vec4f(own_best)).x;
    if !is_finite(best) { return bitcast<u32>(NONE_LEFT); }
    temperature = filters.x;
    if temperature == 0.0 { return first_of(select(0xffffffff, best_id, own_best == best)); }

    if top_k > 0 && top_k < candidates { least_key = search(COUNT_BY_LOGIT, top_k, 0.0); }
    var weights = vec4f();
    for (var quad = thread; quad < quads; quad += THREADS) { weights += weights_of(logits_of(quad)); }
    mass_scale = 2147483648.0 / sum_of(total(weights));
    if filters.y < 1.0 { least_key = search(MASS_BY_LOGIT, 0, filters.y); }
    least_weight = filters.z;
    return BINS * BINS - 1 - search(MASS_BY_ID, 0, filters.w);
}

fn run(row: u32) {
    let token = choose(row);
    if thread == 0 { result_put(row, vec2u(token, 0)); }
}
