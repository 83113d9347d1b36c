// Stores one result of a token, given the weighted sum of its experts' products.
fn finish_sum(token: u32, row: u32, products: f32) {
    var sum = products;
    for (var choice = token * p.top; HAS_BIAS && choice < (token + 1) * p.top; choice++) {
        sum += weights_at(choice) * bias_at(chosen_at(choice).x * p.outputs + row);
    }
    let index = token * p.outputs + row;
    result_put(index, sum + residual_at(index));
}
