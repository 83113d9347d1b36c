// `total` and `largest` over the workgroup, given to every thread. All threads must call them together.

var<workgroup> of_threads: array<vec4f, THREADS>;

fn fold_threads(own: vec4f, adds: bool) -> vec4f {
    workgroupBarrier();
    of_threads[thread] = own;
    workgroupBarrier();
    for (var half = THREADS / 2; half > 0; half /= 2) {
        if thread < half {
            let first = of_threads[thread];
            let second = of_threads[thread + half];
            of_threads[thread] = select(max(first, second), first + second, adds);
        }
        workgroupBarrier();
    }
    return of_threads[0];
}

fn total(own: vec4f) -> vec4f { return fold_threads(own, true); }
fn largest(own: vec4f) -> vec4f { return fold_threads(own, false); }
