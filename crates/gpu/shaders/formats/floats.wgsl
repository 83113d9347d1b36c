// The matrix `$` of floats.
const $_RUNS = 1u;
const $_HAS_MINIMUM = false;
fn $_run_of(piece: u32, half: u32) -> u32 { return piece; }
fn $_piece(row: u32, piece: u32, half: u32) -> Run { return Run($_row_run(row, piece), 1.0, 0.0); }
fn $_weights(row: u32, run: u32) -> mat4x4f { return $_row_run(row, run); }
