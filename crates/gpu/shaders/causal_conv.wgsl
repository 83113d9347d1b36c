// One channel of one token. It reads its earlier inputs where they lie, so no token waits for another. A slot of
// `history` holds `ROWS` inputs, the oldest first, and none is both read and written.
fn item(index: u32) -> f32 {
    let token = index / p.channels;
    let channel = index % p.channels;
    // How many of them this call has.
    var present = 0u;
    while present < ROWS && source_of(token - present) == CARRIED { present++; }
    let source = source_of(token - present);
    let saved = target_of(token);

    var sum = 0.0;
    for (var tap = 0u; tap <= ROWS; tap++) {
        var x = 0.0;
        if ROWS - tap <= present {
            x = input_at(index - (ROWS - tap) * p.channels);
        } else if source >= 0 {
            x = history[(u32(source) * ROWS + tap + present) * p.channels + channel];
        }
        sum += x * taps_at(tap * p.channels + channel);
        if saved >= 0 && tap > 0 { history[(u32(saved) * ROWS + tap - 1) * p.channels + channel] = x; }
    }
    return sum;
}
