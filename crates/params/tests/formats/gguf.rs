use std::{
    fs::{self, File},
    io::{Seek, SeekFrom},
    path::PathBuf,
};

use hotshoe_params::{FileReading, MetadataArray, MetadataValue, ParameterIndex};
use hotshoe_tensor::{
    DType,
    ErrorKind::{InvalidArgument, Malformed, NotFound, Unsupported},
};

use crate::{
    Folder, assert_fails, float_bytes,
    gguf_writer::{Gguf, array, string},
    load, load_bytes, values,
};

/// Its last tensor needs no padding.
pub fn sample() -> Gguf {
    let q8_0_block = [&[0x00, 0x38][..], &[3; 32]].concat();
    Gguf::new()
        .aligned(32)
        .key("general.architecture", 8, string("llama"))
        .key("tokens", 9, array(8, 2, &[string("a"), string("é")].concat()))
        .tensor("w", &[3, 2], 0, &float_bytes(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]))
        .tensor("q", &[64, 8], 8, &q8_0_block.repeat(16))
}

fn patched(mut bytes: Vec<u8>, offset: usize, patch: &[u8]) -> Vec<u8> {
    bytes[offset..][..patch.len()].copy_from_slice(patch);
    bytes
}

#[test]
fn versions_two_and_three_are_read_with_row_major_shapes() {
    for version in [2, 3] {
        let index = load_bytes("m.gguf", patched(sample().bytes(), 4, &[version])).unwrap();
        assert_eq!(index.get("w").unwrap().shape(), Some(&[2, 3][..]));
        assert_eq!(values(&index, "w"), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
        let entry = index.get("q").unwrap();
        assert_eq!((entry.dtype(), entry.shape(), entry.length()), (Some(DType::Q8_0), Some(&[8, 64][..]), 544));
        assert_eq!(values(&index, "q"), [1.5; 512]);
        assert_eq!(index.metadata().strings("tokens").unwrap().unwrap(), ["a", "é"]);
    }
}

#[test]
fn other_versions_are_refused_by_name() {
    for (start, phrase) in [
        (b"GGUF\x01\0\0\0", "version 1"),
        (b"GGUF\x04\0\0\0", "version 4"),
        (b"GGUF\0\0\0\x03", "big-endian"),
        (b"tjgg\x03\0\0\0", "GGML"),
    ] {
        assert_fails(load_bytes("m.gguf", patched(sample().bytes(), 0, start)), Unsupported, &["m.gguf", phrase]);
    }
}

#[test]
fn metadata_keeps_its_types_and_order() {
    let cases: [(u32, Vec<u8>, MetadataValue, MetadataValue); 13] = [
        (0, vec![0xfe], 254u8.into(), vec![254u8; 2].into()),
        (1, vec![0xfe], (-2i8).into(), vec![-2i8; 2].into()),
        (2, vec![1, 2], 513u16.into(), vec![513u16; 2].into()),
        (3, vec![0xff; 2], (-1i16).into(), vec![-1i16; 2].into()),
        (4, vec![0xff; 4], u32::MAX.into(), vec![u32::MAX; 2].into()),
        (5, vec![0xff; 4], (-1i32).into(), vec![-1i32; 2].into()),
        (6, 0.5f32.to_le_bytes().into(), 0.5f32.into(), vec![0.5f32; 2].into()),
        (7, vec![1], true.into(), vec![true; 2].into()),
        (8, string("a\0é"), "a\0é".into(), vec![String::from("a\0é"); 2].into()),
        (9, array(0, 1, &[7]), vec![7u8].into(), vec![MetadataArray::U8(vec![7]); 2].into()),
        (10, vec![0xff; 8], u64::MAX.into(), vec![u64::MAX; 2].into()),
        (11, vec![0xff; 8], (-1i64).into(), vec![-1i64; 2].into()),
        (12, 0.1f64.to_le_bytes().into(), 0.1f64.into(), vec![0.1f64; 2].into()),
    ];
    for (code, bytes, one, many) in cases {
        // With no tensors, the file need not be padded.
        let file = Gguf::new().key("one", code, &bytes).key("many", 9, array(code, 2, &bytes.repeat(2))).header();
        let index = load_bytes("m.gguf", file).unwrap();
        assert_eq!(index.metadata().iter().collect::<Vec<_>>(), [("one", &one), ("many", &many)]);
    }
}

#[test]
fn text_that_is_not_utf8_fails_only_when_asked_for() {
    let file = sample().key("note", 8, string(b"caf\xe9")).key("notes", 9, array(8, 1, &string(b"\xff")));
    let index = load_bytes("m.gguf", file.bytes()).unwrap();
    assert_fails(index.metadata().string("note"), Malformed, &["note", "not UTF-8"]);
    assert_fails(index.metadata().strings("notes"), Malformed, &["notes", "not UTF-8"]);
}

#[test]
fn alignment_is_honoured_wherever_the_header_ends() {
    for alignment in [8, 16, 64, 4096] {
        let with_filler = |len| {
            let file = Gguf::new().aligned(alignment).key("filler", 8, string("x".repeat(len)));
            file.floats("a", &[1.0]).floats("empty", &[]).floats("b", &[2.0, 3.0])
        };
        let to_boundary = 4096 - with_filler(0).header().len();
        for len in to_boundary - 33..=to_boundary + 33 {
            let index = load_bytes("m.gguf", with_filler(len).bytes()).unwrap();
            assert_eq!(["a", "empty", "b"].map(|key| values(&index, key)), [&[1.0][..], &[], &[2.0, 3.0]]);
        }
    }
}

#[test]
fn a_type_with_no_decoder_is_still_indexed() {
    let index = load_bytes("m.gguf", Gguf::new().tensor("w", &[256], 15, &[0; 292]).bytes()).unwrap();
    assert_fails(index.tensor("w").unwrap().to_f32_vec(), Unsupported, &["q8_k"]);
    let withdrawn = load_bytes("m.gguf", Gguf::new().tensor("w", &[32], 31, &[0; 18]).bytes()).unwrap();
    assert_eq!(withdrawn.get("w").unwrap().opaque_type().unwrap().gguf_id, Some(31));
    assert_fails(withdrawn.tensor("w"), Unsupported, &["\"w\"", "gguf_type_31"]);
}

#[test]
fn absurd_headers_name_the_place() {
    let huge = u64::MAX.to_le_bytes();
    let nested = (0..100).fold(array(0, 0, &[]), |inner, _| array(9, 1, &inner));
    let last_at = |offset: u64| {
        let header = sample().header();
        let place = header.len() - 8;
        [sample().file_with(patched(header, place, &offset.to_le_bytes())), vec![0; 32]].concat()
    };
    let cases: [(Vec<u8>, &[&str]); _] = [
        (patched(sample().bytes(), 8, &huge), &["tensors, over the limit"]),
        (patched(sample().bytes(), 16, &huge), &["keys, over the limit"]),
        (patched(sample().bytes(), 24, &huge), &["in a name, over the limit"]),
        (sample().key("k", 8, huge).bytes(), &["\"k\"", "past the limit"]),
        (sample().key("k", 9, array(12, u64::MAX, &[])).bytes(), &["\"k\"", "array, over the limit"]),
        (sample().key("k", 9, array(8, 1 << 24, &[])).bytes(), &["\"k\""]),
        (sample().key("k", 9, nested).bytes(), &["\"k\"", "nested"]),
        (sample().key("k", 13, []).bytes(), &["\"k\"", "type is 13"]),
        (sample().key("tokens", 0, [0]).bytes(), &["\"tokens\" appears twice"]),
        (sample().floats("w", &[0.0]).bytes(), &["\"w\" appears twice"]),
        (sample().tensor("t", &[1; 65], 0, &[0; 4]).bytes(), &["\"t\"", "65 axes"]),
        (sample().tensor("t", &[1 << 31; 3], 0, &[]).bytes(), &["\"t\"", "too large"]),
        (sample().tensor("t", &[33], 8, &[0; 34]).bytes(), &["\"t\"", "multiple of 32"]),
        (last_at(0), &["\"q\"", "overlaps \"w\""]),
        (last_at(36), &["\"q\"", "offset 36"]),
        (last_at(u64::MAX - 31), &["\"q\"", "too large"]),
        (Gguf::new().aligned(0).header(), &["general.alignment is 0"]),
        (Gguf::new().aligned(48).header(), &["general.alignment is 48"]),
        (sample().shard(2, 2, 2).bytes(), &["split.no is 2"]),
    ];
    for (bytes, phrases) in cases {
        assert_fails(load_bytes("m.gguf", bytes), Malformed, &[&["m.gguf"], phrases].concat());
    }
}

/// The first has the model's metadata and no tensors.
fn shards() -> [Gguf; 3] {
    [
        Gguf::new().key("general.architecture", 8, string("llama")).shard(0, 3, 3),
        Gguf::new().shard(1, 3, 3).floats("a", &[1.0]).floats("b", &[2.0]),
        Gguf::new().shard(2, 3, 3).floats("output.weight", &[3.0]),
    ]
}

fn write_shards(folder: &Folder, shards: &[Gguf; 3]) -> [PathBuf; 3] {
    [1, 2, 3].map(|number| folder.write(&format!("m-0000{number}-of-00003.gguf"), shards[number - 1].bytes()))
}

#[track_caller]
fn assert_whole(index: &ParameterIndex) {
    assert_eq!(index.keys().flat_map(|key| values(index, key)).collect::<Vec<_>>(), [1.0, 2.0, 3.0]);
    assert_eq!(index.metadata().string("general.architecture").unwrap(), Some("llama"));
}

#[test]
fn any_shard_opens_the_set() {
    let folder = Folder::new();
    for path in write_shards(&folder, &shards()) {
        assert_whole(&load(&path).unwrap());
    }
    assert_eq!(load_bytes("merged.gguf", sample().shard(0, 0, 2).bytes()).unwrap().len(), 2);
}

#[test]
fn later_shards_may_use_the_first_ones_alignment_or_the_default() {
    for (declared, later) in [(8, 8), (16, 16), (64, 64), (4096, 4096), (16, 32), (64, 32), (4096, 32)] {
        for filler in 0..64 {
            let [first, rest @ ..] = shards();
            let [second, third] = rest.map(|mut shard| {
                shard.alignment = later;
                shard.key("filler", 8, string("x".repeat(filler)))
            });
            let folder = Folder::new();
            assert_whole(&load(&write_shards(&folder, &[first.aligned(declared), second, third])[0]).unwrap());
        }
    }
}

#[cfg(unix)]
#[test]
fn shards_are_found_through_links() {
    use std::os::unix::fs::symlink;

    let (folder, elsewhere) = (Folder::new(), Folder::new());
    let paths = write_shards(&folder, &shards());
    let shortcut = elsewhere.path().join("current.gguf");
    symlink(&paths[0], &shortcut).unwrap();
    assert_whole(&load(&shortcut).unwrap());

    // As in the hub's cache.
    for (path, hash) in paths.iter().zip(["aa", "bb", "cc"]) {
        fs::rename(path, elsewhere.path().join(hash)).unwrap();
        symlink(elsewhere.path().join(hash), path).unwrap();
    }
    assert_whole(&load(&paths[1]).unwrap());
}

#[test]
fn a_broken_set_names_the_shard() {
    let [first, second, third] = shards();
    let load_with = |last: Gguf| {
        let folder = Folder::new();
        load(&write_shards(&folder, &[first.clone(), second.clone(), last])[0])
    };
    let last_name = "m-00003-of-00003.gguf";
    assert_fails(load_with(second.clone()), Malformed, &[last_name, "is shard 2 of 3"]);
    assert_fails(load_with(third.clone().floats("a", &[0.0])), Malformed, &[last_name, "\"a\" appears twice"]);
    assert_fails(load_with(third.floats("c", &[0.0])), Malformed, &["4 tensors", "count is 3"]);
    assert_fails(load_bytes("renamed.gguf", first.bytes()), InvalidArgument, &["renamed.gguf", "-00001-of-00003.gguf"]);

    let folder = Folder::new();
    let paths = write_shards(&folder, &shards());
    fs::remove_file(&paths[2]).unwrap();
    assert_fails(load(&paths[0]), NotFound, &[last_name, "missing"]);
}

#[test]
fn an_open_file_keeps_its_cursor() {
    let folder = Folder::new();
    let path = folder.write("m.gguf", sample().bytes());
    for mmap in [true, false] {
        let mut file = File::open(&path).unwrap();
        file.seek(SeekFrom::Start(9)).unwrap();
        let index = ParameterIndex::from_open_gguf(&file, FileReading::new(mmap, &|| Ok(()))).unwrap();
        assert_eq!(file.stream_position().unwrap(), 9);
        drop(file);
        assert_eq!(values(&index, "q"), [1.5; 512]);
    }
    let shard = File::open(&write_shards(&folder, &shards())[0]).unwrap();
    assert_fails(
        ParameterIndex::from_open_gguf(&shard, FileReading::Mapped),
        InvalidArgument,
        &["shard 1 of 3", "path"],
    );
}
