fn item(index: u32) -> f32 {
    let token = index / (2 * p.pairs);
    let frequency = select(frequencies_at(index % p.pairs), other_at(index % p.pairs), is_other(token));
    let point = cosine_and_sine(f32(bitcast<i32>(positions_at(token).x)) * frequency);
    return select(point.x, point.y, index / p.pairs % 2 == 1) * p.amplitude;
}
