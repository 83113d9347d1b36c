//! What IREE's own library cannot check: linked headers, erased entries, our extra types and wrong files.

use hotshoe_params::{Entry, OpaqueType};
use hotshoe_tensor::{
    DType,
    ErrorKind::{InvalidArgument, Malformed, Unsupported},
    Storage,
};

use crate::{
    assert_fails,
    round_trip::{contents, index_of, opened, round_trip, saved, tensor},
};

const LINK: usize = 16;
const COUNT: usize = 32;
const DATA_SEGMENT: usize = 72;
/// Where the entries of [`sample`] start.
const W: usize = 96;
const Z: usize = 176;
const B: usize = 272;

fn bare(bytes: &[u8]) -> Entry {
    Entry::from_bytes(Storage::from_vec(bytes.to_vec()))
}

fn sample() -> Vec<u8> {
    let (w, z) = (bare(&[1, 2, 3, 4, 5]).with_metadata(b"m".into()), Entry::splat(&1f32.to_le_bytes(), 32).unwrap());
    saved(&index_of([("w", w), ("z", z), ("b", bare(&[9, 9]))]), "m.irpa").unwrap()
}

fn patched(mut bytes: Vec<u8>, offset: usize, patch: impl AsRef<[u8]>) -> Vec<u8> {
    bytes[offset..][..patch.as_ref().len()].copy_from_slice(patch.as_ref());
    bytes
}

fn with(offset: usize, value: u64) -> Vec<u8> {
    patched(sample(), offset, value.to_le_bytes())
}

fn keys_and_bytes(file: Vec<u8>) -> Vec<(String, Vec<u8>)> {
    contents(&opened("m.irpa", file).unwrap()).into_iter().map(|(key, _, _, bytes)| (key, bytes)).collect()
}

#[test]
fn linked_archives_are_read_in_order_and_the_first_key_wins() {
    let second = saved(&index_of([("b", bare(&[0])), ("c", bare(&[7]))]), "m.irpa").unwrap();
    let found = keys_and_bytes([with(LINK, 4096), second].concat());
    assert_eq!(found[2..], [("b".into(), vec![9, 9]), ("c".into(), vec![7])]);
}

#[test]
fn erased_entries_are_skipped_and_data_may_be_shared() {
    let found = keys_and_bytes(patched(with(B + 60, 1), Z + 8, [0]));
    assert_eq!(found, [("w".into(), vec![1, 2, 3, 4, 5]), ("b".into(), vec![2, 3])]);
}

#[test]
fn a_wrong_file_is_refused_with_the_place() {
    let empty_link = patched(saved(&index_of([]), "m.irpa").unwrap()[..96].into(), LINK, [96]);
    for (bytes, phrases) in [
        (with(8, 96), &["96 bytes, but must have 88"][..]),
        (with(COUNT, u64::MAX), &["entries, over the limit"]),
        (with(COUNT, 4), &["entry 3"]),
        (with(DATA_SEGMENT, u64::MAX), &["truncated", "its data"]),
        (with(LINK, 8), &["next header is 8 bytes on"]),
        (with(LINK, u64::MAX - 15), &["truncated", "next header"]),
        (with(LINK, 1024), &["linked header at byte 1024", "not an IRPA file"]),
        (empty_link.repeat(70_000), &["limit of 65536"]),
        (with(W, 0), &["entry 0"]),
        (with(W, u64::MAX), &["entry 0", "only 252 more"]),
        (with(W + 20, u64::MAX), &["entry 0", "its name"]),
        (with(B + 68, 3), &["entry 2", "\"b\"", "its data"]),
        (with(Z + 60, 33), &["\"z\"", "multiple"]),
        (patched(sample(), Z + 84, [17]), &["\"z\"", "17 bytes"]),
        (patched(sample(), 348, [0xff]), &["entry 0", "UTF-8"]),
    ] {
        assert_fails(opened("m.irpa", bytes), Malformed, phrases);
    }
    for (offset, byte, phrase) in [(6, 1, "version 0.1"), (W + 8, 3, "another file"), (W + 8, 9, "type is 9")] {
        assert_fails(opened("m.irpa", patched(sample(), offset, [byte])), Unsupported, &[phrase]);
    }
}

#[test]
fn metadata_in_the_typed_convention_gives_a_type() {
    let typed = |prefix: &str, dtype: &str, shape: &str| {
        format!(r#"{prefix}:{{"type": "Tensor", "dtype": "{dtype}", "shape": {shape}}}"#).into_bytes()
    };
    let index = index_of([
        ("turbine", bare(&[0; 8]).with_metadata(typed("PYTORCH", "bfloat16", "[2, 2]"))),
        ("splat", Entry::splat(&[1], 8).unwrap().with_metadata(typed("TENSORv0", "int32", "[2]"))),
        ("as bytes", tensor(DType::U8, &[8], 0).with_metadata(typed("TENSORv0", "int64", "[]"))),
        ("stale", tensor(DType::F16, &[2], 0).with_metadata(typed("TENSORv0", "bfloat16", "[2]"))),
        ("complex", bare(&[0; 8]).with_metadata(typed("TENSORv0", "complex64", "[1]"))),
        ("own", tensor(DType::F32, &[2], 0).with_metadata(b"TENSORv0:mine".into())),
    ]);
    let loaded = round_trip(&index, "m.irpa");
    let types: Vec<_> = loaded.iter().map(|(_, entry)| entry.type_name().unwrap_or("none")).collect();
    assert_eq!(types, ["bfloat16", "int32", "int64", "float16", "complex64", "none"]);
    assert_eq!(loaded.entry("splat").unwrap().splat_pattern(), Some(&[1][..]));

    let too_short = index_of([("w", bare(&[0; 4]).with_metadata(typed("TENSORv0", "int32", "[2]")))]);
    assert_fails(saved(&too_short, "m.irpa"), InvalidArgument, &["\"w\"", "int32 of shape [2]", "4 bytes"]);
    let file = saved(&index_of([("w", tensor(DType::I32, &[2], 0))]), "m.irpa").unwrap();
    assert_fails(opened("m.irpa", patched(file, W + 68, [4])), Malformed, &["\"w\"", "takes 8 bytes, not 4"]);
}

#[test]
fn an_unknown_gguf_type_passes_through_irpa() {
    let opaque = OpaqueType { name: "gguf_type_99".into(), gguf_id: Some(99), shape: vec![2, 64] };
    let index = index_of([("q", Entry::opaque(Storage::from_vec(vec![7u8; 64]), opaque))]);
    assert_eq!(contents(&round_trip(&round_trip(&index, "m.irpa"), "m.gguf")), contents(&index));
}
