alias Unit = vec4f;
const HAS_SCALES = false;
fn decoded(unit: u32, scale_unit: u32) -> vec4f { return cache[unit]; }
fn encode(unit: u32, scale_unit: u32, values: vec4f, reach: u32) { cache[unit] = values; }
