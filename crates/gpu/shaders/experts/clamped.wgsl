fn joined(gate: f32, up: f32) -> f32 {
    let bounded = select(min(gate, p.limit), gate, is_nan(gate));
    return bounded * sigmoid(p.slope * bounded) * (capped(up, p.limit) + 1.0);
}
