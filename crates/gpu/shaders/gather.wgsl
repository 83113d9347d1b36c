// Where element `index` of the result comes from. An index that is out of range is reported by another kernel.
fn source(index: u32) -> u32 {
    var place = index / p.inner / p.picks;
    for (var axis = 0u; axis < INDICES; axis++) {
        let at = index_of(index / p.inner % p.picks, axis);
        place = place * p.lengths[axis] + at.x + select(0, p.lengths[axis], at.y != 0);
    }
    return place * p.inner + index % p.inner;
}
