// `total` and `largest` over the workgroup, given to every thread. All threads must call them together.
// Subgroups may have any size of at least 4, and one that spans the workgroup needs no barrier.

var<workgroup> of_subgroups: array<vec4f, THREADS / 4>;

fn publish(own: vec4f) {
    workgroupBarrier();
    if subgroup_lane == 0 { of_subgroups[subgroup] = own; }
    workgroupBarrier();
}

fn total(own: vec4f) -> vec4f {
    var sum = subgroupAdd(own);
    if subgroups > 1 {
        publish(sum);
        sum = of_subgroups[0];
        for (var i = 1u; i < subgroups; i++) { sum += of_subgroups[i]; }
    }
    return sum;
}

fn largest(own: vec4f) -> vec4f {
    var top = subgroupMax(own);
    if subgroups > 1 {
        publish(top);
        for (var i = 0u; i < subgroups; i++) { top = max(top, of_subgroups[i]); }
    }
    return top;
}
