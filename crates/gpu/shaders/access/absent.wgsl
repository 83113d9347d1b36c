// Stands in for an operand `$` that an op does not have.
fn $_at(i: u32) -> f32 { return 0.0; }
fn $_quad(i: u32) -> vec4f { return vec4f(); }
fn $_run(i: u32) -> mat4x4f { return mat4x4f(); }
