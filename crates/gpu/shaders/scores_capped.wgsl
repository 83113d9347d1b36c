// Bends attention's scores so that they stay within `p.cap` of zero.
fn limited(scores: vec4f) -> vec4f {
    var bent = scores / p.cap;
    for (var i = 0u; i < 4; i++) { bent[i] = hyperbolic_tangent(bent[i]); }
    return bent * p.cap;
}
