fn item(index: u32) -> f32 {
    let angle = f32(bitcast<i32>(positions_at(index / (2 * p.pairs)).x)) * frequencies_at(index % p.pairs);
    let point = cosine_and_sine(angle);
    return select(point.x, point.y, index / p.pairs % 2 == 1) * p.amplitude;
}
