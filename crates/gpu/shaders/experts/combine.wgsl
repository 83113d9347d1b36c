// Sums the products of each token's choices by their weights, a result for each thread.
fn run(group: u32) {
    let first = p.first_choice + (group * THREADS + thread) / p.outputs * p.top;
    let row = (group * THREADS + thread) % p.outputs;
    if first >= p.first_choice + p.choices { return; }
    var sum = 0.0;
    for (var choice = first; choice < first + p.top; choice++) {
        sum += weights_at(choice) * from_bits(scratch[products_word(choice, p.outputs) + row]);
    }
    finish_sum(first / p.top, row, sum);
}
