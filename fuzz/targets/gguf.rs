//! GGUF files: as weights, as a vocabulary, and as a model.

#![no_main]

use std::{fs::File, io::Write};

use hotshoe::{EncodeOptions, Format, GenerateOptions, Generator, Tokenizer};
use hotshoe_fuzz::{accepted, deadline, read_weights, scratch, settings};

/// A model's seed is only its header. This many zeros follow it as its weights, so that no mutation is spent on them.
const ZEROS: u64 = 2 << 20;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let path = scratch().join("model.gguf");
    let mut file = File::create(&path).unwrap();
    file.write_all(input).unwrap();
    if !read_weights(input, Format::Gguf) {
        file.set_len(input.len() as u64 + ZEROS).unwrap();
    }
    if let Some(tokenizer) = accepted(Tokenizer::load(&path))
        && let Some(ids) = accepted(tokenizer.encode("<s> An ab,  123 été\n", &EncodeOptions::default()))
    {
        accepted(tokenizer.decode(&ids, false));
    }
    if let Some(generator) = accepted(Generator::load(&path, &settings())) {
        let options = GenerateOptions::default().max_tokens(2);
        accepted(generator.with_interrupt(deadline()).generate(vec![5, 6], &options));
    }
});
