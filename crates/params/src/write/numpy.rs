//! Writes npy version 1, byte for byte as NumPy does, and npz archives of such files.

use std::{
    io::{BufWriter, Write},
    path::Path,
};

use hotshoe_tensor::{DType, Error, ErrorKind, Result, ensure};
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use super::{Elements, Layout, Meter, aside::Aside, describe, no_such_type};
use crate::{
    Entry, ParameterIndex,
    index::blame,
    npy::{
        MAGIC,
        header::{OPAQUE_TYPES, descriptor},
    },
    npz::MAX_MEMBERS,
};

/// Of the elements, in a file and in an archive.
const ALIGNMENT: u16 = 64;
/// NumPy leaves room for the first axis to grow to this many digits.
const GROWTH_DIGITS: usize = 21;
const MAX_KEY_BYTES: usize = u16::MAX as usize - ".npy".len();

/// The float types that NumPy lacks become `float32`, which holds each of their values.
pub(crate) fn array_layout<'a>(key: &'a str, entry: &'a Entry) -> Result<Layout<'a>> {
    let (elements, shape) = describe(entry, DType::U8);
    let (code, widen_from) = match elements {
        Elements::Known(dtype) if dtype.is_float() && descriptor(dtype).is_none() => (Some("f4"), Some(dtype)),
        Elements::Known(dtype) => (descriptor(dtype), None),
        Elements::Opaque(opaque) => {
            let fits = |stand_in: DType| stand_in.byte_len(&shape).is_ok_and(|len| len == entry.length());
            (OPAQUE_TYPES.iter().find(|row| row.1 == opaque.name && fits(row.0)).map(|row| row.1), None)
        }
    };
    let mut layout = Layout::default();
    layout.bytes(header(code.ok_or_else(|| no_such_type(&elements, "NumPy"))?, &shape));
    match widen_from {
        Some(dtype) => layout.widened_data(key, entry, dtype),
        None => layout.data(key, entry),
    }
    Ok(layout)
}

fn header(code: &str, shape: &[usize]) -> Vec<u8> {
    let order = if code.ends_with('1') { '|' } else { '<' };
    let sizes: Vec<_> = shape.iter().map(usize::to_string).collect();
    let tuple = sizes.join(", ") + if sizes.len() == 1 { "," } else { "" };
    let dict = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({tuple}), }}");
    let (prefix_len, room) = (MAGIC.len() + 4, sizes.first().map_or(0, |size| GROWTH_DIGITS - size.len()));
    let len = (prefix_len + dict.len() + room + " \n".len()).next_multiple_of(ALIGNMENT.into()) - prefix_len;
    let padded = format!("{dict:0$}\n", len - 1);
    [MAGIC, &[1, 0], &(len as u16).to_le_bytes(), padded.as_bytes()].concat()
}

/// The name and contents of each member of an npz archive.
pub(crate) struct Archive<'a>(Vec<(String, Layout<'a>)>);

impl<'a> Archive<'a> {
    pub(crate) fn of(index: &'a ParameterIndex) -> Result<Self> {
        let count = index.len();
        ensure!(
            count <= MAX_MEMBERS,
            Unsupported,
            "there are {count} entries, over the limit of {MAX_MEMBERS} for npz"
        );
        let member = |key: &'a str, entry| {
            ensure!(
                key.len() <= MAX_KEY_BYTES && !key.contains('\0'),
                Unsupported,
                "npz allows names of at most {MAX_KEY_BYTES} bytes, none of them NUL; rename it, or save as IRPA"
            );
            Ok((format!("{key}.npy"), array_layout(key, entry)?))
        };
        let members = index.iter().map(|(key, entry)| member(key, entry).map_err(blame(key)));
        members.collect::<Result<_>>().map(Self)
    }

    /// Writes the file that is to take the place of `path`. Its members are stored, so that readers can map them.
    pub(crate) fn write_aside(&self, path: &Path, meter: &Meter) -> Result<Aside> {
        let zip_error = |error: zip::result::ZipError| Error::io(path, error.into());
        Aside::write(path, |file| {
            let mut zip = ZipWriter::new(BufWriter::new(file));
            let written = self.0.iter().try_for_each(|(name, layout)| {
                let options = SimpleFileOptions::DEFAULT
                    .compression_method(CompressionMethod::Stored)
                    .with_alignment(ALIGNMENT)
                    .large_file(layout.len >= u32::MAX.into());
                zip.start_file(name, options).map_err(zip_error)?;
                layout.write(&mut zip, path, meter)
            });
            match written {
                Ok(()) => zip.finish().map_err(zip_error)?.flush().map_err(|error| Error::io(path, error)),
                Err(error) if error.kind() == ErrorKind::Io => {
                    // Dropping it would try to finish the archive, and print its own failure on stderr.
                    std::mem::forget(zip);
                    Err(error)
                }
                Err(error) => Err(error),
            }
        })
    }
}
