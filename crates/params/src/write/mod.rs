//! The writers. Each checks its entries and lays a file out without touching their data, which is streamed afterwards.

pub(crate) mod aside;
pub(crate) mod gguf;
pub(crate) mod irpa;
pub(crate) mod numpy;
pub(crate) mod safetensors;
pub(crate) mod shards;

use std::{
    cell::Cell,
    io::{self, BufWriter, Read, Write},
    path::Path,
};

use hotshoe_tensor::{DType, Error, Result, convert::convert, error};

use self::aside::Aside;
use crate::{Entry, Metadata, MetadataValue, index::blame};

/// The contents of a file, in order.
#[derive(Default)]
pub(crate) struct Layout<'a> {
    parts: Vec<Part<'a>>,
    len: u64,
}

enum Part<'a> {
    Bytes(Vec<u8>),
    Zeros(u64),
    /// An entry's elements, widened to `float32` from the given type if there is one.
    Data(&'a str, &'a Entry, Option<DType>),
}

impl<'a> Layout<'a> {
    fn bytes(&mut self, bytes: Vec<u8>) {
        self.len += bytes.len() as u64;
        self.parts.push(Part::Bytes(bytes));
    }

    fn pad_to(&mut self, alignment: u64) {
        let padded = self.len.next_multiple_of(alignment);
        self.parts.push(Part::Zeros(padded - self.len));
        self.len = padded;
    }

    fn data(&mut self, key: &'a str, entry: &'a Entry) {
        self.len += entry.length() as u64;
        self.parts.push(Part::Data(key, entry, None));
    }

    fn widened_data(&mut self, key: &'a str, entry: &'a Entry, from: DType) {
        self.len += (entry.length() / from.block_bytes()) as u64 * size_of::<f32>() as u64;
        self.parts.push(Part::Data(key, entry, Some(from)));
    }

    /// Writes the file that is to take the place of `path`.
    pub(crate) fn write_aside(&self, path: &Path, meter: &Meter) -> Result<Aside> {
        Aside::write(path, |file| {
            let mut out = BufWriter::new(file);
            self.write(&mut out, path, meter)?;
            out.flush().map_err(|error| Error::io(path, error))
        })
    }

    /// `path` is what errors call `out`.
    fn write(&self, out: &mut dyn Write, path: &Path, meter: &Meter) -> Result<()> {
        let io_error = |error| Error::io(path, error);
        for part in &self.parts {
            match *part {
                Part::Bytes(ref bytes) => out.write_all(bytes).map_err(io_error)?,
                Part::Zeros(len) => drop(io::copy(&mut io::repeat(0).take(len), out).map_err(io_error)?),
                Part::Data(key, entry, widen_from) => {
                    let mut sink = Sink { out, path, meter, widen_from, pending: Vec::new(), failed: false };
                    entry.write_to(&mut sink).map_err(|error| if sink.failed { error } else { blame(key)(error) })?;
                }
            }
        }
        Ok(())
    }
}

/// Counts the entries' bytes as they are written.
pub(crate) struct Meter<'a> {
    done: Cell<u64>,
    total: u64,
    report: Option<&'a dyn Fn(u64, u64) -> Result<()>>,
}

impl<'a> Meter<'a> {
    /// Makes the first report.
    pub(crate) fn start(total: u64, report: Option<&'a dyn Fn(u64, u64) -> Result<()>>) -> Result<Self> {
        let meter = Self { done: Cell::new(0), total, report };
        meter.advance(0).map(|()| meter)
    }

    fn advance(&self, len: usize) -> Result<()> {
        self.done.update(|done| done + len as u64);
        self.report.map_or(Ok(()), |report| report(self.done.get(), self.total))
    }
}

/// Takes one entry's bytes to the file.
struct Sink<'a> {
    out: &'a mut dyn Write,
    path: &'a Path,
    meter: &'a Meter<'a>,
    widen_from: Option<DType>,
    /// The start of an element that has yet to be widened.
    pending: Vec<u8>,
    /// Whether an error is ours, and so no fault of the entry's.
    failed: bool,
}

impl Sink<'_> {
    fn put(&mut self, piece: &[u8]) -> Result<()> {
        let written = match self.widen_from {
            None => self.out.write_all(piece),
            Some(dtype) => {
                self.pending.extend_from_slice(piece);
                let count = self.pending.len() / dtype.block_bytes();
                let mut wide = vec![0; count * size_of::<f32>()];
                convert(dtype, self.pending.drain(..count * dtype.block_bytes()).as_slice(), DType::F32, &mut wide)?;
                self.out.write_all(&wide)
            }
        };
        written.map_err(|error| Error::io(self.path, error))?;
        self.meter.advance(piece.len())
    }
}

impl Write for Sink<'_> {
    fn write(&mut self, piece: &[u8]) -> io::Result<usize> {
        self.put(piece).map(|()| piece.len()).map_err(io::Error::other).inspect_err(|_| self.failed = true)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What an entry holds, for the formats in which everything has a type and a shape.
enum Elements<'a> {
    Known(DType),
    Opaque(&'a crate::OpaqueType),
}

/// The type and shape of `entry`. Bare bytes become a vector of `byte`.
fn describe(entry: &Entry, byte: DType) -> (Elements<'_>, Vec<usize>) {
    match (entry.opaque_type(), entry.dtype().zip(entry.shape())) {
        (Some(opaque), _) => (Elements::Opaque(opaque), opaque.shape.clone()),
        (None, Some((dtype, shape))) => (Elements::Known(dtype), shape.into()),
        (None, None) => (Elements::Known(byte), vec![entry.length()]),
    }
}

/// The error for elements that `format` has no type for.
fn no_such_type(elements: &Elements, format: &str) -> Error {
    let (name, way_out) = match *elements {
        Elements::Known(dtype) if hotshoe_tensor::blocks::can_decode(dtype) && dtype.is_quantized() => {
            (dtype.name(), "convert it to float32, or save as GGUF or IRPA")
        }
        Elements::Known(dtype) if dtype.is_quantized() => (dtype.name(), "save as GGUF or IRPA"),
        Elements::Known(dtype) if dtype.is_float() => (dtype.name(), "convert it to float16, or save as safetensors"),
        Elements::Known(dtype) => (dtype.name(), "convert it to a signed integer type, or save as safetensors"),
        Elements::Opaque(opaque) => (&*opaque.name, "save it in the format that it came from, or as IRPA"),
    };
    error!(Unsupported, "{format} cannot hold its type, {name}; {way_out}")
}

/// All but the keys that tell how a GGUF model was split over files, which are not true of a new file.
fn lasting_metadata(metadata: &Metadata) -> impl Iterator<Item = (&str, &MetadataValue)> {
    metadata.iter().filter(|(key, _)| !["split.no", "split.count", "split.tensors.count"].contains(key))
}
