//! npy files, alone and in an npz archive.

#![no_main]

use hotshoe::Format;
use hotshoe_fuzz::read_weights;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    read_weights(input, if input.starts_with(b"PK") { Format::Npz } else { Format::Npy });
});
