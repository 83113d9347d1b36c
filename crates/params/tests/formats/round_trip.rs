//! Whatever is saved loads as it was, and no damage to a saved file makes a reader panic.

use std::{fs, path::Path};

use hotshoe_params::{Entry, Format, LoadOptions, MetadataArray, MetadataValue, ParameterIndex, SaveOptions};
use hotshoe_tensor::{DType, ErrorKind, Result, Tensor};
use proptest::{collection::vec, prelude::*, sample::select};

use crate::{Folder, damage, seeded};

pub fn tensor(dtype: DType, shape: &[usize], seed: u8) -> Entry {
    let bytes = (0..dtype.byte_len(shape).unwrap()).map(|index| (index as u8).wrapping_mul(37) ^ seed).collect();
    Entry::from_tensor(Tensor::from_bytes(dtype, shape, bytes).unwrap())
}

pub fn index_of<'a>(entries: impl IntoIterator<Item = (&'a str, Entry)>) -> ParameterIndex {
    let mut index = ParameterIndex::new();
    entries.into_iter().for_each(|(key, entry)| index.insert(key, entry));
    index
}

pub fn bytes_of(entry: &Entry) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    entry.write_to(&mut bytes).map(|()| bytes)
}

pub type Contents = Vec<(String, Option<String>, Option<Vec<usize>>, Vec<u8>)>;

/// Each entry's key, type, shape and bytes.
pub fn contents(index: &ParameterIndex) -> Contents {
    let row = |(key, entry): (&str, &Entry)| {
        (key.into(), entry.type_name().map(Into::into), entry.shape().map(Into::into), bytes_of(entry).unwrap())
    };
    index.iter().map(row).collect()
}

pub fn open(path: &Path) -> Result<ParameterIndex> {
    ParameterIndex::from_path(path, &LoadOptions::default(), &|| Ok(()))
}

pub fn saved(index: &ParameterIndex, name: &str) -> Result<Vec<u8>> {
    let folder = Folder::new();
    let path = folder.path().join(name);
    index.save(&path, &SaveOptions::default()).map(|()| fs::read(path).unwrap())
}

pub fn opened(name: &str, bytes: impl AsRef<[u8]>) -> Result<ParameterIndex> {
    let folder = Folder::new();
    ParameterIndex::from_path(&folder.write(name, bytes), &LoadOptions::default().mmap(false), &|| Ok(()))
}

pub fn round_trip(index: &ParameterIndex, name: &str) -> ParameterIndex {
    opened(name, saved(index, name).unwrap()).unwrap()
}

/// Whether a format keeps this type as it is.
fn holds(format: Format, dtype: DType) -> bool {
    use DType::*;
    match format {
        Format::Gguf => !matches!(dtype, Bool | U8 | U16 | U32 | U64 | F8E5M2),
        Format::Safetensors => !dtype.is_quantized(),
        Format::Irpa => true,
        _ => !dtype.is_quantized() && !matches!(dtype, BF16 | F8E4M3 | F8E5M2),
    }
}

fn any_entry() -> impl Strategy<Value = Entry> {
    (select(DType::ALL), vec(0usize..4, 0..4), any::<u8>()).prop_map(|(dtype, mut shape, seed)| {
        shape.extend(dtype.is_quantized().then_some(dtype.block_len()));
        tensor(dtype, &shape, seed)
    })
}

fn any_value() -> impl Strategy<Value = MetadataValue> {
    fn one_or_many<T: Arbitrary + Into<MetadataValue> + 'static>() -> BoxedStrategy<MetadataValue>
    where
        Vec<T>: Into<MetadataValue>,
    {
        prop_oneof![any::<T>().prop_map(Into::into), vec(any::<T>(), 0..4).prop_map(Into::into)].boxed()
    }
    let nested = MetadataArray::Array(vec![MetadataArray::I8(vec![-1]), MetadataArray::String(vec![])]);
    let not_utf8: Box<[u8]> = [0xff].into();
    prop_oneof![
        prop_oneof![one_or_many::<u8>(), one_or_many::<u16>(), one_or_many::<u32>(), one_or_many::<u64>()],
        prop_oneof![one_or_many::<i8>(), one_or_many::<i16>(), one_or_many::<i32>(), one_or_many::<i64>()],
        prop_oneof![one_or_many::<f32>(), one_or_many::<f64>(), one_or_many::<bool>(), one_or_many::<String>()],
        select(vec![nested.into(), not_utf8.clone().into(), vec![not_utf8].into()]),
    ]
}

fn sample(format: Format) -> ParameterIndex {
    let mut index = index_of([("w", tensor(DType::F32, &[2, 3], 1))]);
    if format != Format::Npy {
        index.insert("splat", Entry::splat(&[1, 2], 8).unwrap());
        index.insert("v", tensor(DType::I16, &[5], 2));
    }
    index
}

/// The formats whose readers have no such tests of their own. IRPA comes without the padding at its end.
fn sample_files() -> [(&'static str, Vec<u8>); 4] {
    let file = |format: Format| saved(&sample(format), &format!("m.{format}")).unwrap();
    let mut irpa = file(Format::Irpa);
    irpa.truncate(irpa.iter().rposition(|&byte| byte != 0).unwrap() + 1);
    let deflated = crate::numpy::archive(&[("w.npy", &file(Format::Npy))], true);
    [("m.irpa", irpa), ("m.npy", file(Format::Npy)), ("m.npz", file(Format::Npz)), ("deflated.npz", deflated)]
}

#[test]
fn every_truncation_is_malformed() {
    for (name, bytes) in sample_files() {
        opened(name, &bytes).unwrap();
        for len in 1..bytes.len() {
            crate::assert_fails(opened(name, &bytes[..len]), ErrorKind::Malformed, &[name, "truncated"]);
        }
    }
}

#[test]
fn a_damaged_file_loads_or_is_blamed() {
    let files = sample_files();
    proptest!(ProptestConfig { cases: 1000, ..seeded() }, |(edits in vec(damage(), 1..4))| {
        for (name, mut bytes) in files.clone() {
            for (place, byte, run) in &edits {
                let start = place.index(bytes.len());
                bytes.iter_mut().skip(start).take(*run).for_each(|old| *old = *byte);
            }
            match opened(name, &bytes) {
                Ok(index) => {
                    for (_, entry) in index.iter().filter(|(_, entry)| entry.splat_pattern().is_none()) {
                        prop_assert!(bytes_of(entry).map_or(true, |read| read.len() == entry.length()));
                        prop_assert!(entry.length() < bytes.len());
                    }
                }
                Err(error) => prop_assert!(error.to_string().contains(name), "{error}"),
            }
        }
    });
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

    #[test]
    fn tensors_come_back_from_every_format(entries in vec(("[a-z./\\\\\"é ]{0,12}", any_entry()), 0..8)) {
        for (format, name) in [Format::Gguf, Format::Safetensors, Format::Irpa, Format::Npz].map(|f| (f, format!("m.{f}"))) {
            let held = entries.iter().filter(|(_, entry)| holds(format, entry.dtype().unwrap()));
            let index = index_of(held.map(|(key, entry)| (key.as_str(), entry.clone())));
            let loaded = round_trip(&index, &name);
            let (mut found, mut wanted) = (contents(&loaded), contents(&index));
            if format == Format::Safetensors {
                found.sort();
                wanted.sort();
            }
            prop_assert_eq!(found, wanted, "{}", format);
            for (key, entry) in loaded.iter().filter(|(_, entry)| !entry.dtype().unwrap().is_quantized()) {
                let (address, size) = (entry.tensor().unwrap().data_ptr().addr(), entry.dtype().unwrap().block_bytes());
                prop_assert!(entry.length() == 0 || address.is_multiple_of(size), "{key:?} is unaligned in {format}");
            }
        }
    }

    #[test]
    fn one_tensor_comes_back_from_npy(entry in any_entry()) {
        if holds(Format::Npy, entry.dtype().unwrap()) {
            let index = index_of([("m", entry)]);
            prop_assert_eq!(contents(&round_trip(&index, "m.npy")), contents(&index));
        }
    }

    #[test]
    fn gguf_keeps_typed_metadata_and_its_alignment(values in vec(any_value(), 0..8), power in 0u32..13) {
        let mut index = index_of([("a", tensor(DType::I8, &[3], 1)), ("b", tensor(DType::Q4_0, &[2, 32], 2))]);
        for (number, value) in values.into_iter().enumerate() {
            index.metadata_mut().insert(number.to_string(), value);
        }
        index.metadata_mut().insert("general.alignment", 1u32 << power);
        let loaded = round_trip(&index, "m.gguf");
        prop_assert_eq!(loaded.metadata(), index.metadata());
        prop_assert_eq!(contents(&loaded), contents(&index));
    }

    #[test]
    fn irpa_keeps_splats_and_metadata(entries in vec((vec(any::<u8>(), 1..17), 0usize..5, any::<bool>(), vec(any::<u8>(), 1..9)), 0..6)) {
        let mut index = ParameterIndex::new();
        for (number, (pattern, count, is_splat, metadata)) in entries.into_iter().enumerate() {
            let entry = match is_splat {
                true => Entry::splat(&pattern, pattern.len() * count).unwrap(),
                false => Entry::from_bytes(hotshoe_tensor::Storage::from_vec(pattern.repeat(count))),
            };
            index.insert(number.to_string(), entry.with_metadata(metadata));
        }
        let loaded = round_trip(&index, "m.irpa");
        prop_assert_eq!(contents(&loaded), contents(&index));
        for ((_, found), (_, wanted)) in loaded.iter().zip(index.iter()) {
            prop_assert_eq!((found.splat_pattern(), found.metadata()), (wanted.splat_pattern(), wanted.metadata()));
        }
    }
}
