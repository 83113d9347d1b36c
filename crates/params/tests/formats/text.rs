use std::fs::File;

use hotshoe_params::{read_json, read_text};
use hotshoe_tensor::ErrorKind::{InvalidArgument, Malformed, NotFound};
use proptest::prelude::*;
use serde_json::json;

use crate::{Folder, LFS_POINTER, assert_fails, seeded};

#[test]
fn byte_order_marks_are_dropped() {
    let (folder, text) = (Folder::new(), "{\r\n\"a\": \"é🙂\"}");
    let marked = format!("\u{feff}{text}");
    let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    for bytes in [text.into(), marked.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        let path = folder.write("config.json", bytes);
        assert_eq!(read_text(&path).unwrap(), text);
        assert_eq!(read_json(&path).unwrap(), json!({"a": "é🙂"}));
    }
}

#[test]
fn failures_carry_the_path() {
    let folder = Folder::new();
    for (contents, phrase) in [
        (LFS_POINTER.as_bytes(), "Git LFS pointer"),
        (b" \n", "empty"),
        (b"{\"a\": [1, ", "truncated"),
        (b"{\"a\": NaN,\n oops}", "line 2"),
        (b"\"caf\xe9\"", "not UTF-8 (at byte 4)"),
        (b"\xff\xfe1\0\n", "not valid UTF-16"),
        (&[b'['; 10_000], "recursion limit"),
    ] {
        assert_fails(read_json(&folder.write("config.json", contents)), Malformed, &["config.json", phrase]);
    }
    assert_fails(read_json(&folder.path().join("absent.json")), NotFound, &["absent.json"]);
    assert_fails(read_text(folder.path()), InvalidArgument, &["a folder"]);

    let huge = folder.path().join("huge.json");
    File::create(&huge).unwrap().set_len((256 << 20) + 1).unwrap();
    assert_fails(read_text(&huge), Malformed, &["huge.json", "268435457 bytes"]);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn pythons_non_finite_numbers_are_null_outside_strings_only(
        pieces in prop::collection::vec(prop::sample::select(&["NaN", "-Infinity", "\"", "\\", "é", " "]), 0..8),
    ) {
        let (folder, text) = (Folder::new(), json!(pieces.concat()));
        let path = folder.write("config.json", format!("[{text}, Infinity, -Infinity, {text},NaN,-1]"));
        prop_assert_eq!(read_json(&path)?, json!([text, null, null, text, null, -1]));
    }
}
