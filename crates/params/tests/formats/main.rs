//! The readers, on files that each test writes.

mod gguf;
mod gguf_writer;
mod irpa;
mod metadata;
mod numpy;
mod round_trip;
mod safetensors;
mod save;
mod text;

use std::{
    fmt::Debug,
    fs,
    path::{Path, PathBuf},
};

use hotshoe_params::{LoadOptions, ParameterIndex};
use hotshoe_tensor::{ErrorKind, Result};
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use tempfile::TempDir;

const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:0123abcd\nsize 269060552\n";

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path().join(name);
        fs::write(&path, contents).unwrap();
        path
    }
}

/// Loads both mapped and read, which must agree.
fn load(path: &Path) -> Result<ParameterIndex> {
    let [mapped, read] = [true, false].map(|mmap| {
        let mut index = ParameterIndex::new();
        index.load(path, &LoadOptions::default().mmap(mmap)).map(|()| index)
    });
    let contents = |index: &ParameterIndex| -> Vec<_> {
        index.keys().map(|key| index.tensor(key).ok().map(|tensor| tensor.bytes().unwrap().to_vec())).collect()
    };
    let [from_mapped, from_read] =
        [&mapped, &read].map(|index| index.as_ref().map(contents).map_err(ToString::to_string));
    assert_eq!(from_mapped, from_read);
    mapped
}

fn load_bytes(name: &str, contents: impl AsRef<[u8]>) -> Result<ParameterIndex> {
    let folder = Folder::new();
    load(&folder.write(name, contents))
}

fn values(index: &ParameterIndex, key: &str) -> Vec<f32> {
    index.tensor(key).unwrap().to_f32_vec().unwrap()
}

fn float_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[track_caller]
fn assert_fails<T: Debug>(result: Result<T>, kind: ErrorKind, phrases: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "{phrase:?} is not in: {error}");
    }
}

fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn samples() -> [(&'static str, Vec<u8>); 2] {
    [
        ("model.gguf", gguf::sample().bytes()),
        ("model.safetensors", safetensors::file_of(&[("w", &[1.0, 2.0]), ("v", &[3.0])])),
    ]
}

#[test]
fn failed_downloads_are_named() {
    for name in ["model.gguf", "model.safetensors", "model.safetensors.index.json", "0123abcd"] {
        assert_fails(load_bytes(name, ""), ErrorKind::Malformed, &[name, "empty"]);
        for pointer in [LFS_POINTER.into(), LFS_POINTER.replace('\n', "\r\n")] {
            assert_fails(
                load_bytes(name, pointer),
                ErrorKind::Malformed,
                &[name, "Git LFS pointer", "269060552 bytes"],
            );
        }
        assert_fails(load_bytes(name, "\n<!DOCTYPE html>"), ErrorKind::Malformed, &[name, "web page"]);
        assert_fails(load(&Folder::new().path().join(name)), ErrorKind::NotFound, &[name]);
    }
}

#[test]
fn every_truncation_is_called_one() {
    for (name, bytes) in samples() {
        for len in 1..bytes.len() {
            assert_fails(
                load_bytes(name, &bytes[..len]),
                ErrorKind::Malformed,
                &[name, "truncated", &format!("has {len};")],
            );
        }
        let wanted = format!("needs {} bytes", bytes.len());
        assert_fails(load_bytes(name, &bytes[..bytes.len() - 1]), ErrorKind::Malformed, &[&wanted]);
    }
}

#[test]
fn the_format_comes_from_the_extension_or_else_the_first_bytes() {
    let [(_, gguf), (_, safetensors)] = samples();
    for (name, bytes) in [("0123abcd", &gguf), ("0123abcd", &safetensors), ("M.GGUF", &gguf), ("m.bin", &gguf)] {
        assert_eq!(load_bytes(name, bytes).unwrap().len(), 2);
    }
    assert_fails(load_bytes("m.safetensors", gguf), ErrorKind::Malformed, &["is a GGUF file"]);
    assert_fails(load_bytes("m.gguf", safetensors), ErrorKind::Malformed, &["is a safetensors file"]);
    assert_fails(load_bytes("m.bin", "PK\x03\x04...."), ErrorKind::Unsupported, &["m.bin", "PyTorch"]);
    assert_fails(load_bytes("notes.txt", "hello"), ErrorKind::Unsupported, &["notes.txt", "hello", "gguf"]);
}

#[test]
fn the_first_of_duplicate_keys_wins_and_a_failed_load_adds_nothing() {
    let folder = Folder::new();
    let mut index = ParameterIndex::new();
    index.insert_tensor("v", hotshoe_tensor::Tensor::from_vec(vec![9f32], &[]).unwrap());
    for (name, bytes) in samples() {
        let before = index.len();
        assert!(index.load(&folder.write("cut", &bytes[..bytes.len() - 1]), &LoadOptions::default()).is_err());
        assert_eq!(index.len(), before);
        index.load(&folder.write(name, bytes), &LoadOptions::default()).unwrap();
    }
    index.insert_tensor("w", index.tensor("v").unwrap());
    assert_eq!(index.keys().collect::<Vec<_>>(), ["v", "w", "q"]);
    assert_eq!((values(&index, "v"), values(&index, "w").len()), (vec![9.0], 6));
    assert_fails(index.tensor("absent"), ErrorKind::MissingKey, &["absent"]);
}

#[test]
fn without_mmap_the_file_may_change() {
    let folder = Folder::new();
    let path = folder.write("m.safetensors", safetensors::file_of(&[("w", &[1.0])]));
    let mut index = ParameterIndex::new();
    index.load(&path, &LoadOptions::default().mmap(false)).unwrap();
    fs::write(path, "").unwrap();
    assert_eq!(values(&index, "w"), [1.0]);
}

#[cfg(target_os = "linux")]
#[test]
fn pages_are_resident_only_between_reading_and_releasing() {
    const LEN: usize = 16 << 20;
    let folder = Folder::new();
    let header = format!(r#"{{"w":{{"dtype":"U8","shape":[{LEN}],"data_offsets":[0,{LEN}]}}}}"#);
    let path = folder.write("m.safetensors", safetensors::file(&header, &vec![7; LEN]));
    let resident = || {
        let maps = fs::read_to_string("/proc/self/smaps").unwrap();
        let ours = maps.split_once(path.canonicalize().unwrap().to_str().unwrap()).unwrap().1;
        1024 * ours.split_once("Rss:").unwrap().1.split_whitespace().next().unwrap().parse::<usize>().unwrap()
    };
    let mut index = ParameterIndex::new();
    index.load(&path, &LoadOptions::default()).unwrap();
    let tensor = index.tensor("w").unwrap();
    drop(index);
    assert!(tensor.is_readonly());
    for _ in 0..2 {
        // The kernel may map a whole huge page around the header.
        assert!(resident() <= LEN / 4);
        assert!(tensor.bytes().unwrap().iter().step_by(1024).all(|&byte| byte == 7));
        assert!(resident() > LEN / 2);
        tensor.release_pages();
    }
}

/// Where to start overwriting, with which byte, and how many times. Counts, type codes and digits are favoured.
fn damage() -> impl Strategy<Value = (Index, u8, usize)> {
    (any::<Index>(), prop_oneof![any::<u8>(), Just(0xff), 0u8..16, b'0'..=b'9'], 1usize..9)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..seeded() })]

    #[test]
    fn a_damaged_file_loads_or_is_blamed(edits in prop::collection::vec(damage(), 1..4)) {
        for (name, mut bytes) in samples() {
            for (place, byte, run) in &edits {
                let start = place.index(bytes.len());
                bytes.iter_mut().skip(start).take(*run).for_each(|old| *old = *byte);
            }
            match load_bytes(name, &bytes) {
                Ok(index) => {
                    let total: usize = index.keys().map(|key| index.get(key).unwrap().length()).sum();
                    prop_assert!(total < bytes.len());
                }
                Err(error) => prop_assert!(error.to_string().contains(name), "{error}"),
            }
        }
    }
}
