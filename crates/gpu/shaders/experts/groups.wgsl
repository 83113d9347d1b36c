// Where `scratch` holds `p.choices` choices from `p.first_choice`, grouped by expert:
//   for each tile       its expert, its first place in the order, and its number of choices, from 0 to 64
//   for each place      its choice
//   for each choice     `p.outputs` products, if the op sums them

fn tile_word(tile: u32) -> u32 { return 3 * tile; }
fn order_word(place: u32) -> u32 { return 3 * p.tiles + place; }
fn products_word(choice: u32, outputs: u32) -> u32 {
    return order_word(p.choices) + (choice - p.first_choice) * outputs;
}
