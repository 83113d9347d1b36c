use hotshoe_tensor::{
    DType,
    ErrorKind::{Malformed, NotFound, Unsupported},
};
use serde_json::{Value, json};

use crate::{Folder, assert_fails, float_bytes, load, load_bytes, values};

const INDEX: &str = "model.safetensors.index.json";

pub fn file(header: impl ToString, data: &[u8]) -> Vec<u8> {
    let header = header.to_string();
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

pub fn file_of(tensors: &[(&str, &[f32])]) -> Vec<u8> {
    let (mut header, mut data) = (json!({}), Vec::new());
    for (name, values) in tensors {
        header[name] = entry("F32", &[values.len() as u64], data.len(), data.len() + 4 * values.len());
        data.extend(float_bytes(values));
    }
    file(header, &data)
}

fn entry(dtype: &str, shape: &[u64], start: usize, end: usize) -> Value {
    json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]})
}

#[test]
fn data_starts_right_after_the_header_aligned_or_not() {
    let header =
        json!({"w": entry("F32", &[2, 1], 0, 8), "h": entry("F16", &[1], 8, 10), "b": entry("BF16", &[1], 10, 12)});
    let data = [float_bytes(&[1.0, 2.0]), vec![0x00, 0x42, 0x80, 0x40]].concat();
    for padding in 0..8 {
        let index = load_bytes("m.safetensors", file(format!("{header}{:padding$}", ""), &data)).unwrap();
        assert_eq!(index.keys().flat_map(|key| values(&index, key)).collect::<Vec<_>>(), [1.0, 2.0, 3.0, 4.0]);
        assert_eq!(index.tensor("w").unwrap().shape(), [2, 1]);
    }
}

#[test]
fn empty_and_scalar_tensors_may_share_an_offset() {
    let header = json!({
        "scalar": entry("F32", &[], 0, 4),
        "rows": entry("F32", &[0, 4], 0, 0),
        "marker": entry("F8_E4M3", &[0], 0, 0),
    });
    let index = load_bytes("m.safetensors", file(header, &float_bytes(&[5.0]))).unwrap();
    assert_eq!(["scalar", "rows", "marker"].map(|key| values(&index, key)), [&[5.0][..], &[], &[]]);
    assert_eq!(index.get("marker").unwrap().dtype(), Some(DType::F8E4M3));
    for header in [json!({}), json!({"__metadata__": null})] {
        assert!(load_bytes("m.safetensors", file(header, &[])).unwrap().is_empty());
    }
}

#[test]
fn metadata_is_strings() {
    let index = load_bytes("m.safetensors", file(json!({"__metadata__": {"format": "pt"}}), &[])).unwrap();
    assert_eq!(index.metadata().string("format").unwrap(), Some("pt"));
}

#[test]
fn a_type_with_no_dtype_is_listed_as_bytes() {
    let index = load_bytes("m.safetensors", file(json!({"z": entry("C64", &[2], 0, 16)}), &[0; 16])).unwrap();
    let entry = index.get("z").unwrap();
    assert_eq!((entry.dtype(), entry.shape(), entry.length()), (None, Some(&[2][..]), 16));
    assert_fails(index.tensor("z"), Unsupported, &["\"z\"", "C64"]);
}

#[test]
fn absurd_headers_name_the_place() {
    let pair = |start, end| json!({"a": entry("U8", &[4], 0, 4), "b": entry("U8", &[4], start, end)});
    let cases: [(Vec<u8>, &[&str]); _] = [
        (file(pair(2, 6), &[0; 6]), &["\"b\" overlaps"]),
        (file(pair(5, 9), &[0; 9]), &["\"b\" leaves a gap"]),
        (file(pair(8, 4), &[0; 8]), &["\"b\"", "4 bytes", "8 to 4"]),
        (file(pair(4, 9), &[0; 9]), &["\"b\"", "4 bytes", "4 to 9"]),
        (file(pair(4, 8), &[0; 9]), &["its header describes"]),
        (file(json!({"a": entry("F32", &[1 << 31; 3], 0, 0)}), &[]), &["\"a\"", "too large"]),
        (file(json!({"a": entry("F32", &[0, 1 << 40, 1 << 40], 0, 0)}), &[]), &["\"a\"", "too large"]),
        (file(json!({"a": entry("F33", &[], 0, 4)}), &[0; 4]), &["\"a\"", "F33"]),
        (file(json!({"a": {"dtype": "U8"}}), &[]), &["\"a\"", "shape"]),
        (file(json!({"__metadata__": {"step": 1}}), &[]), &["\"step\" must be a string"]),
        (file(format!("{{\"a\":{}", "[".repeat(100_000)), &[]), &["recursion limit"]),
        (file("[]", &[]), &["not a JSON object"]),
        (vec![0xff; 64], &["over the limit"]),
    ];
    for (bytes, phrases) in cases {
        assert_fails(load_bytes("m.safetensors", bytes), Malformed, &[&["m.safetensors"], phrases].concat());
    }
}

#[test]
fn the_weight_map_decides_where_each_tensor_comes_from() {
    let folder = Folder::new();
    folder.write("model.safetensors", file_of(&[("w", &[-1.0])]));
    folder.write("consolidated.safetensors", file_of(&[("w", &[-2.0])]));
    assert_eq!(values(&load(folder.path()).unwrap(), "w"), [-1.0]);

    folder.write("1.safetensors", file_of(&[("a", &[1.0]), ("w", &[-3.0]), ("stale", &[-4.0])]));
    folder.write("2.safetensors", file_of(&[("w", &[2.0])]));
    let path = folder.write(INDEX, json!({"weight_map": {"a": "1.safetensors", "w": "2.safetensors"}}).to_string());
    for path in [&path, folder.path()] {
        let index = load(path).unwrap();
        assert_eq!(index.keys().flat_map(|key| values(&index, key)).collect::<Vec<_>>(), [1.0, 2.0]);
    }
}

#[test]
fn a_broken_shard_index_names_the_file() {
    let folder = Folder::new();
    let shard = folder.write("1.safetensors", file_of(&[("a", &[1.0])]));
    let load_with = |map: Value| load(&folder.write(INDEX, json!({"weight_map": map}).to_string()));
    assert_fails(load_with(json!({"a": "2.safetensors"})), NotFound, &["2.safetensors", "missing", INDEX]);
    assert_fails(load_with(json!({"b": "1.safetensors"})), Malformed, &["1.safetensors", "no tensor \"b\""]);
    assert_fails(load_with(json!(null)), Malformed, &[INDEX, "weight_map"]);
    for place in [json!("../1.safetensors"), json!(shard), json!(""), json!(1)] {
        assert_fails(load_with(json!({"a": place})), Malformed, &[INDEX, "not a file in its folder"]);
    }
}

#[test]
fn a_folder_without_safetensors_says_what_it_has() {
    for (name, kind, phrase) in [
        ("config.json", NotFound, "neither model.safetensors"),
        ("pytorch_model.bin", Unsupported, "pytorch_model.bin is not supported"),
        ("m.gguf", NotFound, "m.gguf, give its own path"),
        ("model-00001-of-00002.safetensors", NotFound, "incomplete"),
    ] {
        let folder = Folder::new();
        folder.write(name, "");
        assert_fails(load(folder.path()), kind, &[folder.path().to_str().unwrap(), phrase]);
    }
}
