// The slots that hold the recurrent state before a token, and get that after it. What is negative names none.
fn source_of(token: u32) -> i32 { return bitcast<i32>(states_at(2 * token).x); }
fn target_of(token: u32) -> i32 { return bitcast<i32>(states_at(2 * token + 1).x); }
