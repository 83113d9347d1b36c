//! Each kind of entry gives the same bytes in every way that it can be read.

use std::io::{self, Write};

use hotshoe_params::{Access, Entry, FileHandle, Span};
use hotshoe_tensor::{DType, ErrorKind, Memory, Storage, Tensor, error};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{NEVER, assert_fails, pattern, provider};

/// Entries of `rows * 6` bytes, each with the bytes that it must give.
fn kinds(rows: usize) -> Vec<(Entry, Vec<u8>)> {
    let (len, bytes) = (rows * 6, pattern(rows * 6));
    let storage = Storage::from_vec(bytes.clone());
    let tensor = Tensor::from_storage(DType::U16, &[3, rows], storage.clone()).unwrap();
    let strides = [2, 2 * rows as isize];
    let transposed = Tensor::strided(DType::U16, &[rows, 3], &strides, Memory::Host(storage.clone()), 0).unwrap();
    let by_columns: Vec<_> = (0..len).map(|at| bytes[at / 6 * 2 + at % 6 / 2 * 2 * rows + at % 2]).collect();
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&[b"skip!", &bytes[..]].concat()).unwrap();
    let handle = FileHandle::wrap_fd(file, Access::READ).unwrap();
    vec![
        (Entry::from_bytes(storage), bytes.clone()),
        (Entry::from_tensor(tensor), bytes.clone()),
        (Entry::from_file_handle(&handle, len, 5).unwrap(), bytes),
        (Entry::splat(b"abc", len).unwrap(), b"abc".repeat(len / 3)),
        (Entry::from_tensor(transposed.clone()), by_columns.clone()),
        (Entry::computed(DType::U16, &[rows, 3], move || Ok(transposed.clone())).unwrap(), by_columns),
    ]
}

#[test]
fn tensors_streams_and_reads_agree() {
    for (entry, expected) in [0, 1, 800_000].into_iter().flat_map(kinds) {
        let tensor = entry.tensor().unwrap();
        assert!(tensor.is_readonly() && tensor.contiguous().unwrap().bytes().unwrap() == expected, "{entry:?}");
        let (mut streamed, mut read) = (Vec::new(), vec![0; expected.len()]);
        entry.write_to(&mut streamed).unwrap();
        provider([("w", entry.clone())], 3).gather(&[Span::new("w", 0, 0, read.len())], &mut read, NEVER).unwrap();
        assert!(streamed == expected && read == expected, "{entry:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_read_may_start_and_end_at_any_byte(offset in 0usize..30, length in 0usize..=30) {
        for (entry, expected) in kinds(10) {
            let mut read = vec![0; length];
            provider([("w", entry)], 1).gather(&[Span::new("w", offset, 0, length)], &mut read, NEVER).unwrap();
            prop_assert_eq!(&read, &expected[offset..][..length]);
        }
    }
}

#[test]
fn a_huge_splat_streams_in_pieces_until_the_writer_objects() {
    struct Full;
    impl Write for Full {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            assert!(bytes.len() <= 4 << 20);
            Err(io::Error::other(error!(Aborted, "enough")))
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    assert_fails(Entry::splat(&[1], 1 << 60).unwrap().write_to(&mut Full), ErrorKind::Aborted, "enough");
}

#[test]
fn a_type_must_fit() {
    let splat = Entry::splat(&1.5f32.to_le_bytes(), 24).unwrap();
    assert_fails(splat.clone().typed(DType::F32, &[5]), ErrorKind::InvalidArgument, "20 bytes, not 24");
    let typed = splat.typed(DType::F32, &[2, 3]).unwrap();
    assert_eq!(typed.tensor().unwrap().as_slice::<f32>().unwrap(), [1.5; 6]);
    assert_fails(typed.typed(DType::I32, &[6]), ErrorKind::InvalidArgument, "already");
    let wrong = Entry::computed(DType::F32, &[2], || Tensor::from_vec(vec![0f32], &[1])).unwrap();
    assert_fails(wrong.tensor(), ErrorKind::Internal, "[1]");
}
