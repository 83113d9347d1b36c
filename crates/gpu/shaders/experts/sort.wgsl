// Groups the choices by expert, with a counting sort in one workgroup. Their order within a group is left to chance,
// and changes no result.

var<workgroup> counts: array<atomic<u32>, EXPERTS>;
// Each expert's next free place.
var<workgroup> cursors: array<atomic<u32>, EXPERTS>;

fn run(group: u32) {
    let end = p.first_choice + p.choices;
    for (var expert = thread; expert < EXPERTS; expert += THREADS) { atomicStore(&counts[expert], 0); }
    for (var tile = thread; tile < p.tiles; tile += THREADS) { scratch[tile_word(tile) + 2] = 0; }
    storageBarrier();
    workgroupBarrier();
    for (var i = p.first_choice + thread; i < end; i += THREADS) { atomicAdd(&counts[chosen_at(i).x], 1); }
    workgroupBarrier();

    var place = 0u;
    var tile = 0u;
    var earlier = 0u;
    for (var expert = thread; expert < EXPERTS; expert += THREADS) {
        for (; earlier < expert; earlier++) {
            let count = atomicLoad(&counts[earlier]);
            place += count;
            tile += (count + 63) / 64;
        }
        atomicStore(&cursors[expert], place);
        let count = atomicLoad(&counts[expert]);
        for (var first = 0u; first < count; first += 64) {
            let word = tile_word(tile + first / 64);
            scratch[word] = expert;
            scratch[word + 1] = place + first;
            scratch[word + 2] = min(64, count - first);
        }
    }
    workgroupBarrier();
    for (var i = p.first_choice + thread; i < end; i += THREADS) {
        let own = atomicAdd(&cursors[chosen_at(i).x], 1);
        scratch[order_word(own)] = i;
    }
}
