//! Entries of the weight cache, which may never fail a load. Each input changes a sound one, as its heading says:
//!
//! - `damage`: each five bytes are a place, and what to flip there. The logits must stay the same.
//! - `table`: the entry gets this table, under checksums that fit it.

#![no_main]

use std::{fs, path::PathBuf, sync::LazyLock};

use hotshoe::Generator;
use hotshoe_fuzz::{heading, model, mutate_json, scratch, settings};
use xxhash_rust::xxh3::xxh3_64;

struct Sound {
    path: PathBuf,
    bytes: Vec<u8>,
    logits: Vec<f32>,
}

static SOUND: LazyLock<Sound> = LazyLock::new(|| {
    let generator = Generator::load(model("chat"), &settings().cache_dir(scratch())).unwrap();
    let path = generator.info().cache_path.unwrap();
    Sound { bytes: fs::read(&path).unwrap(), path, logits: logits(&generator) }
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    mutate_json(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    match heading(input) {
        Some(("damage", flips)) => assert!(load(&damaged(flips), input.len().is_multiple_of(2)) == SOUND.logits),
        Some(("table", table)) => drop(load(&forged(table), input.len().is_multiple_of(2))),
        _ => {}
    }
});

/// A negative place counts from the end, where the table is. Bytes that are left over cut the file short.
fn damaged(flips: &[u8]) -> Vec<u8> {
    let (mut bytes, (flips, rest)) = (SOUND.bytes.clone(), flips.as_chunks());
    let len = bytes.len();
    for &[a, b, c, d, flip] in flips {
        bytes[i32::from_le_bytes([a, b, c, d]).rem_euclid(len as i32) as usize] ^= flip;
    }
    if let [a, b, c, d] = *rest {
        bytes.truncate(u32::from_le_bytes([a, b, c, d]) as usize % len);
    }
    bytes
}

/// By the format in docs/cache.md.
fn forged(table: &[u8]) -> Vec<u8> {
    let start = u64::from_le_bytes(SOUND.bytes.as_chunks().0[4]) as usize;
    let mut bytes = [&SOUND.bytes[..start], table].concat();
    let end = bytes.len() as u64;
    bytes[40..56].copy_from_slice([end, xxh3_64(table)].map(u64::to_le_bytes).as_flattened());
    let checksum = xxh3_64(&bytes[..56]);
    bytes[56..64].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

fn load(entry: &[u8], mmap: bool) -> Vec<f32> {
    let (path, folder) = (&SOUND.path, scratch());
    fs::write(path, entry).unwrap();
    logits(&Generator::load(model("chat"), &settings().cache_dir(folder).mmap(mmap)).unwrap())
}

fn logits(generator: &Generator) -> Vec<f32> {
    generator.logits(&[5, 6]).and_then(|logits| logits.to_vec()).unwrap()
}
