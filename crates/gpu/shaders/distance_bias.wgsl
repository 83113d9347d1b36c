// What four queries, with their heads and places, add to their scores of the key at `place`.
fn distance_bias(heads: vec4u, places: vec4u, place: u32) -> vec4f {
    let columns = min(max(vec4u(place + p.radius), places) - places, vec4u(2 * p.radius));
    let at = heads * (2 * p.radius + 1) + columns;
    return vec4f(biases_at(at.x), biases_at(at.y), biases_at(at.z), biases_at(at.w));
}
