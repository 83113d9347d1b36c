//! Bounds-checked reading of a GGUF header's numbers, strings and arrays.

use hotshoe_tensor::{Result, bail, ensure, error};

use crate::{MetadataArray, MetadataValue, file::truncated};

/// The largest vocabularies make headers of some tens of megabytes.
const MAX_HEADER_BYTES: usize = 256 << 20;
const MAX_ARRAY_LEN: u64 = 1 << 24;
const MAX_ARRAY_DEPTH: usize = 8;

pub(super) struct Cursor<'a> {
    file: &'a [u8],
    position: usize,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(file: &'a [u8]) -> Self {
        Self { file, position: 0 }
    }

    pub(super) fn position(&self) -> usize {
        self.position
    }

    pub(super) fn take(&mut self, len: u64) -> Result<&'a [u8]> {
        let (start, end) = (self.position, self.position as u128 + u128::from(len));
        ensure!(
            end <= MAX_HEADER_BYTES as u128,
            Malformed,
            "a field of {len} bytes at byte {start} runs past the limit of {MAX_HEADER_BYTES} bytes for a header"
        );
        self.position = end as usize;
        let field = self.file.get(start..self.position);
        field.ok_or_else(|| truncated("its header alone", format_args!("at least {end}"), self.file.len()))
    }

    pub(super) fn u32(&mut self) -> Result<u32> {
        self.number(u32::from_le_bytes)
    }

    pub(super) fn u64(&mut self) -> Result<u64> {
        self.number(u64::from_le_bytes)
    }

    /// A number of things. Nothing may be allocated by it: lists grow as their items are read.
    pub(super) fn count(&mut self, things: &str, limit: u64) -> Result<u64> {
        let count = self.u64()?;
        ensure!(count <= limit, Malformed, "the header claims {count} {things}, over the limit of {limit}");
        Ok(count)
    }

    /// A metadata key or a tensor's name.
    pub(super) fn name(&mut self) -> Result<&'a str> {
        let (start, len) = (self.position, self.count("bytes in a name", u16::MAX.into())?);
        str::from_utf8(self.take(len)?).map_err(|_| error!(Malformed, "the name at byte {start} is not UTF-8"))
    }

    /// A type's code, then a value of that type.
    pub(super) fn value(&mut self) -> Result<MetadataValue> {
        Ok(match self.u32()? {
            0 => self.number(u8::from_le_bytes)?.into(),
            1 => self.number(i8::from_le_bytes)?.into(),
            2 => self.number(u16::from_le_bytes)?.into(),
            3 => self.number(i16::from_le_bytes)?.into(),
            4 => self.number(u32::from_le_bytes)?.into(),
            5 => self.number(i32::from_le_bytes)?.into(),
            6 => self.number(f32::from_le_bytes)?.into(),
            7 => self.number(|[byte]| byte != 0)?.into(),
            8 => {
                let bytes = self.string()?;
                str::from_utf8(bytes).map_or_else(|_| MetadataValue::RawString(bytes.into()), MetadataValue::from)
            }
            9 => self.array(1)?.into(),
            10 => self.number(u64::from_le_bytes)?.into(),
            11 => self.number(i64::from_le_bytes)?.into(),
            12 => self.number(f64::from_le_bytes)?.into(),
            code => bail!(Malformed, "the value's type is {code}, but must be 0 to 12"),
        })
    }

    fn array(&mut self, depth: usize) -> Result<MetadataArray> {
        ensure!(depth <= MAX_ARRAY_DEPTH, Malformed, "arrays are nested past the limit of {MAX_ARRAY_DEPTH} levels");
        let (code, len) = (self.u32()?, self.count("values in an array", MAX_ARRAY_LEN)?);
        Ok(match code {
            0 => MetadataArray::U8(self.numbers(len, u8::from_le_bytes)?),
            1 => MetadataArray::I8(self.numbers(len, i8::from_le_bytes)?),
            2 => MetadataArray::U16(self.numbers(len, u16::from_le_bytes)?),
            3 => MetadataArray::I16(self.numbers(len, i16::from_le_bytes)?),
            4 => MetadataArray::U32(self.numbers(len, u32::from_le_bytes)?),
            5 => MetadataArray::I32(self.numbers(len, i32::from_le_bytes)?),
            6 => MetadataArray::F32(self.numbers(len, f32::from_le_bytes)?),
            7 => MetadataArray::Bool(self.numbers(len, |[byte]| byte != 0)?),
            8 => {
                let strings = (0..len).map(|_| self.string()).collect::<Result<Vec<_>>>()?;
                match strings.iter().map(|bytes| str::from_utf8(bytes).map(String::from)).collect() {
                    Ok(strings) => MetadataArray::String(strings),
                    Err(_) => MetadataArray::RawString(strings.into_iter().map(Box::from).collect()),
                }
            }
            9 => MetadataArray::Array((0..len).map(|_| self.array(depth + 1)).collect::<Result<_>>()?),
            10 => MetadataArray::U64(self.numbers(len, u64::from_le_bytes)?),
            11 => MetadataArray::I64(self.numbers(len, i64::from_le_bytes)?),
            12 => MetadataArray::F64(self.numbers(len, f64::from_le_bytes)?),
            code => bail!(Malformed, "the array's type is {code}, but must be 0 to 12"),
        })
    }

    fn string(&mut self) -> Result<&'a [u8]> {
        let len = self.u64()?;
        self.take(len)
    }

    fn number<const N: usize, T>(&mut self, convert: impl Fn([u8; N]) -> T) -> Result<T> {
        Ok(convert(self.take(N as u64)?.as_chunks().0[0]))
    }

    fn numbers<const N: usize, T>(&mut self, len: u64, convert: impl Fn([u8; N]) -> T) -> Result<Vec<T>> {
        Ok(self.take(len * N as u64)?.as_chunks().0.iter().copied().map(convert).collect())
    }
}
