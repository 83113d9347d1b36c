//! IREE's parameter archives.

#![no_main]

use hotshoe::Format;
use hotshoe_fuzz::read_weights;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    read_weights(input, Format::Irpa);
});
