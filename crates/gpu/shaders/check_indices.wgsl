// One workgroup finds the earliest index that is out of range, and reports it unless an earlier op has a report. It
// needs `index_of(pick, axis)`.

var<workgroup> earliest: atomic<u32>;

fn is_wrong(pick: u32, axis: u32) -> bool {
    let size = vec2u(p.lengths[axis], 0);
    return !wide_less(index_of(pick, axis), size, true) || wide_less(index_of(pick, axis), wide_neg(size), true);
}

fn run(group: u32) {
    const NONE = 0xffffffffu;
    if thread == 0 { atomicStore(&earliest, NONE); }
    workgroupBarrier();
    for (var pick = thread; pick < p.picks; pick += THREADS) {
        for (var axis = 0u; axis < INDICES; axis++) {
            if is_wrong(pick, axis) { atomicMin(&earliest, pick * INDICES + axis); }
        }
    }
    workgroupBarrier();
    let found = atomicLoad(&earliest);
    if thread == 0 && found != NONE && fault[0].x == 0 {
        fault[0] = vec4u(1, p.lengths[found % INDICES], index_of(found / INDICES, found % INDICES));
    }
}
