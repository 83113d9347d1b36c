// Reads the operand `$`. A quad is 4 elements and a run is 16; each is counted in its own unit.
fn $_at(i: u32) -> f32 { return bitcast<f32>($[i / 4][i % 4]); }
fn $_quad(i: u32) -> vec4f { return bitcast<vec4f>($[i]); }
fn $_run(i: u32) -> mat4x4f { return mat4x4f($_quad(4 * i), $_quad(4 * i + 1), $_quad(4 * i + 2), $_quad(4 * i + 3)); }
