//! npy and npz files that NumPy itself would not write. Those that it does write are tested from Python.

use std::io::{Cursor, Write};

use hotshoe_tensor::{
    DType,
    ErrorKind::{Malformed, Unsupported},
};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::{assert_fails, float_bytes, round_trip::opened, values};

fn npy(dict: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(dict.len() as u16).to_le_bytes()[..], dict.as_bytes(), data].concat()
}

fn floats(shape: &str, values: &[f32]) -> Vec<u8> {
    npy(&format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}, }}\n"), &float_bytes(values))
}

pub fn archive(members: &[(&str, &[u8])], deflate: bool) -> Vec<u8> {
    let method = if deflate { CompressionMethod::Deflated } else { CompressionMethod::Stored };
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(name, SimpleFileOptions::DEFAULT.compression_method(method)).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// Sets the field at `offset` of the last member's record in the directory.
fn with_field(mut archive: Vec<u8>, offset: usize, value: u32) -> Vec<u8> {
    let record = archive.array_windows().rposition(|magic| magic == b"PK\x01\x02").unwrap();
    archive[record + offset..][..4].copy_from_slice(&value.to_le_bytes());
    archive
}

const CHECKSUM: usize = 16;
const STORED_LEN: usize = 20;
const INFLATED_LEN: usize = 24;
const START: usize = 42;

#[test]
fn headers_may_be_spelt_in_any_way_that_python_reads() {
    for dict in [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2L,), }        \n",
        r#"{"shape":(2,),"descr":"f4","fortran_order":True}"#,
        " { 'descr' : '=f4' ,\n 'fortran_order' : False , 'shape' : ( 2 , ) } ",
        "{'descr': 'float32', 'fortran_order': False, 'shape': (2,)}",
        "{'descr': '<f', 'fortran_order': False, 'shape': (2,)}",
    ] {
        let index = opened("a.npy", npy(dict, &float_bytes(&[1.5, -2.0]))).unwrap();
        assert_eq!((index.entry("a").unwrap().dtype(), values(&index, "a")), (Some(DType::F32), vec![1.5, -2.0]));
    }
}

#[test]
fn a_wrong_header_is_refused_with_its_fault() {
    let many_axes = format!("({})", "1,".repeat(65));
    for (bytes, phrase) in [
        (floats("(3,)", &[1.0]), "truncated"),
        (floats("(-1,)", &[]), "\"-1,), }\" at byte 61"),
        (floats("(99999999999999999999999,)", &[]), "a size that can be addressed"),
        (floats("(4294967296, 4294967296)", &[]), "too large"),
        (floats(&many_axes, &[1.0]), "limit of 64"),
        (floats(&"(".repeat(60_000), &[]), "a size"),
        (floats("(), 'shape': ()", &[1.0]), "twice"),
        (floats("(), 'offset': 4", &[1.0]), "\"offset\""),
        (floats("()} {", &[1.0]), "only padding"),
        (npy("{'descr': '<f4', 'shape': ()}", &[0; 4]), "lacks the key \"fortran_order\""),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".into(), "4294967295 bytes, over the limit"),
        (b"GGUF\x03\0\0\0".into(), "not an npy file"),
        (archive(&[], false), "npz archive"),
    ] {
        assert_fails(opened("a.npy", bytes), Malformed, &["a.npy", phrase]);
    }
    assert_fails(opened("a.npy", b"\x93NUMPY\x04\x00\0\0\0\0"), Unsupported, &["version 4.0"]);
}

#[test]
fn a_wrong_archive_is_refused_with_its_member() {
    let (good, huge) = (floats("(2,)", &[1.0, 2.0]), floats("(1000000000,)", &[]));
    let pair = archive(&[("a.npy", &good), ("b.npy", &good)], false);
    let claim = (huge.len() as u32) + 4_000_000_000;
    for (bytes, phrases) in [
        (archive(&[("a.npy", &good[..good.len() - 1])], false), &["\"a.npy\"", "its header describes"][..]),
        (archive(&[("a.npy", &[&good[..], &[0; 1 << 20]].concat())], true), &["\"a.npy\"", "its header describes"]),
        (with_field(archive(&[("a.npy", &huge)], true), INFLATED_LEN, claim), &["\"a.npy\"", "claims to inflate"]),
        (with_field(pair.clone(), STORED_LEN, 1 << 30), &["\"b.npy\"", "past the end"]),
        (with_field(pair, START, 0), &["\"b.npy\"", "overlaps"]),
        (archive(&[("a.npy", &good), ("a", &good)], false), &["two members", "\"a\""]),
        (archive(&[("notes.txt", b"hello there")], true), &["\"notes.txt\"", "not an npy file"]),
        (good.clone(), &["name it *.npy"]),
    ] {
        assert_fails(opened("m.npz", bytes), Malformed, phrases);
    }
    assert_fails(opened("m.npz", archive(&[("m/data.pkl", b"\x80\x02")], false)), Unsupported, &["PyTorch"]);
}

#[test]
fn a_compressed_member_is_checked_as_it_is_read() {
    let good = floats("(2,)", &[1.0, 2.0]);
    let deflated = |bytes: &[u8]| with_field(archive(&[("a.npy", bytes)], true), INFLATED_LEN, good.len() as u32);
    assert_eq!(values(&opened("m.npz", deflated(&good)).unwrap(), "a"), [1.0, 2.0]);
    let (short, long) = (&good[..good.len() - 1], [&good[..], &[0; 1 << 20]].concat());
    for bytes in [with_field(deflated(&good), CHECKSUM, 1), deflated(short), deflated(&long)] {
        assert_fails(opened("m.npz", bytes).and_then(|index| index.tensor("a")), Malformed, &["\"a.npy\""]);
    }
}
