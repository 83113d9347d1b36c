//! The header of an npy file: a magic number, a version, a length, and a Python dict of three keys.

use hotshoe_tensor::{DType, Error, Result, bail, ensure, error};

use super::MAGIC;
use crate::file::truncated;

/// The magic number, the version and the longer form of the length.
pub(crate) const PREFIX_LEN: usize = 12;
const MAX_HEADER_BYTES: usize = 1 << 20;
const MAX_RANK: usize = 64;

/// NumPy's kind and size for each type, and the one-letter code that means the same on every platform.
#[rustfmt::skip]
const DESCRIPTORS: &[(DType, &str, &str)] = {
    use DType::*;
    &[
        (Bool, "b1", "?"), (F16, "f2", "e"), (F32, "f4", "f"), (F64, "f8", "d"),
        (I8, "i1", "b"), (I16, "i2", "h"), (I32, "i4", "i"), (I64, "i8", "q"),
        (U8, "u1", "B"), (U16, "u2", "H"), (U32, "u4", "I"), (U64, "u8", "Q"),
    ]
};

/// Elements of no stated type, as NumPy saves those of ml_dtypes, each with the integer of its size.
pub(crate) const OPAQUE_TYPES: &[(DType, &str)] =
    &[(DType::U8, "V1"), (DType::U16, "V2"), (DType::U32, "V4"), (DType::U64, "V8")];

#[derive(Clone)]
pub(crate) struct Header {
    /// For opaque elements, the integer of their size.
    pub(super) dtype: DType,
    /// What NumPy calls the elements, if they are opaque.
    pub(super) opaque: Option<&'static str>,
    pub(super) big_endian: bool,
    pub(super) column_major: bool,
    pub(super) shape: Vec<usize>,
    /// In bytes, with the prefix and the padding.
    pub(crate) len: usize,
    pub(crate) data_len: usize,
}

impl Header {
    /// Where the dict starts and ends. `start` is the file's first [`PREFIX_LEN`] bytes or more, if it has that many.
    pub(crate) fn locate(start: &[u8]) -> Result<std::ops::Range<usize>> {
        let magic = &start[..start.len().min(MAGIC.len())];
        ensure!(
            !magic.starts_with(crate::npz::MAGIC),
            Malformed,
            "this is an npz archive, not one array; load it into a ParameterIndex"
        );
        ensure!(
            MAGIC.starts_with(magic),
            Malformed,
            "this is not an npy file: it starts with \"{}\", not \"{}\"",
            magic.escape_ascii(),
            MAGIC.escape_ascii()
        );
        let (dict_start, len) = match start[magic.len()..] {
            [1, 0, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
            [2 | 3, 0, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
            [] | [_] | [1..=3, 0, ..] => return Err(truncated("its header", "more than 12", start.len())),
            [major, minor, ..] => bail!(Unsupported, "npy version {major}.{minor} is not supported, only 1.0 to 3.0"),
        };
        ensure!(
            len <= MAX_HEADER_BYTES,
            Malformed,
            "the header claims {len} bytes, over the limit of {MAX_HEADER_BYTES}"
        );
        Ok(dict_start..dict_start + len)
    }

    /// `file` may end anywhere after the header.
    pub(crate) fn parse(file: &[u8]) -> Result<Self> {
        let range = Self::locate(file)?;
        let len = range.end;
        let start = file.get(..len).ok_or_else(|| truncated("its header alone", len, file.len()))?;
        let (descriptor, column_major, shape) = Literal { text: start, position: range.start }.dict()?;
        let (dtype, opaque) = element_type(descriptor)?;
        let data_len = dtype.byte_len(&shape).map_err(|error| error!(Malformed, "{error}"))?;
        let big_endian = descriptor.starts_with(['>', '!']) && dtype.block_bytes() > 1;
        Ok(Self { dtype, opaque, big_endian, column_major, shape, len, data_len })
    }
}

/// NumPy's kind and size for `dtype`, such as `f4`.
pub(crate) fn descriptor(dtype: DType) -> Option<&'static str> {
    DESCRIPTORS.iter().find(|row| row.0 == dtype).map(|row| row.1)
}

fn element_type(descriptor: &str) -> Result<(DType, Option<&'static str>)> {
    let bare = descriptor.strip_prefix(['<', '>', '!', '=', '|']).unwrap_or(descriptor);
    if let Some(row) = DESCRIPTORS.iter().find(|&&(dtype, sized, letter)| [sized, letter, dtype.name()].contains(&bare))
    {
        return Ok((row.0, None));
    }
    if let Some(&(dtype, name)) = OPAQUE_TYPES.iter().find(|row| row.1 == bare) {
        return Ok((dtype, Some(name)));
    }
    let (what, way_out) = match bare.as_bytes() {
        // Of all the types of ml_dtypes, only this one calls itself a float.
        b"f1" => return Ok((DType::F8E5M2, None)),
        [b'O', ..] => ("pickled Python objects", "reading them could run code, so save a numeric array"),
        [b'S' | b'U' | b'a', ..] => ("strings", "save a numeric array"),
        [b'c' | b'F' | b'D' | b'G', ..] => ("complex numbers", "save the real and imaginary parts as floats"),
        [b'M' | b'm', ..] => ("dates or durations", "save them as int64"),
        _ => ("elements of an unknown type", "save bools, integers, or floats of at most 64 bits"),
    };
    bail!(Unsupported, "the array holds {what} ({descriptor:?}), which are not supported; {way_out}")
}

/// Reads the few Python literals that a header can hold.
struct Literal<'a> {
    text: &'a [u8],
    position: usize,
}

impl<'a> Literal<'a> {
    /// The values of `descr`, `fortran_order` and `shape`.
    fn dict(mut self) -> Result<(&'a str, bool, Vec<usize>)> {
        let (mut descriptor, mut column_major, mut shape) = (None, None, None);
        self.sequence("{", "}", |this| {
            let key = this.string()?;
            this.expect(":")?;
            let repeated = match key {
                "descr" => descriptor.replace(this.descriptor()?).is_some(),
                "fortran_order" => column_major.replace(this.boolean()?).is_some(),
                "shape" => shape.replace(this.shape()?).is_some(),
                _ => bail!(Malformed, "the header has the key {key:?}, but may have only descr, fortran_order, shape"),
            };
            ensure!(!repeated, Malformed, "the header has the key {key:?} twice");
            Ok(())
        })?;
        if !self.rest().is_empty() {
            return Err(self.lacks("only padding"));
        }
        let lacks = |key| error!(Malformed, "the header lacks the key {key:?}");
        Ok((
            descriptor.ok_or_else(|| lacks("descr"))?,
            column_major.ok_or_else(|| lacks("fortran_order"))?,
            shape.ok_or_else(|| lacks("shape"))?,
        ))
    }

    fn descriptor(&mut self) -> Result<&'a str> {
        ensure!(
            !matches!(self.rest(), [b'[' | b'(' | b'{', ..]),
            Unsupported,
            "this is a structured array, which is not supported; save each field as an array of its own"
        );
        self.string()
    }

    fn shape(&mut self) -> Result<Vec<usize>> {
        let mut shape = Vec::new();
        self.sequence("(", ")", |this| {
            ensure!(shape.len() < MAX_RANK, Malformed, "the shape has more axes than the limit of {MAX_RANK}");
            let rest = this.rest();
            let digits = &rest[..rest.iter().take_while(|byte| byte.is_ascii_digit()).count()];
            let size = str::from_utf8(digits).ok().and_then(|digits| digits.parse().ok());
            shape.push(size.ok_or_else(|| this.lacks("a size that can be addressed"))?);
            this.position += digits.len();
            // Python 2 marked its long integers.
            this.accept("L");
            Ok(())
        })?;
        Ok(shape)
    }

    fn boolean(&mut self) -> Result<bool> {
        if self.accept("True") { Ok(true) } else { self.expect("False").map(|()| false) }
    }

    fn string(&mut self) -> Result<&'a str> {
        let text = match self.rest() {
            [quote @ (b'\'' | b'"'), rest @ ..] => {
                rest.iter().take(64).position(|byte| byte == quote).and_then(|len| str::from_utf8(&rest[..len]).ok())
            }
            _ => None,
        };
        let text = text.ok_or_else(|| self.lacks("a short string"))?;
        self.position += text.len() + 2;
        Ok(text)
    }

    /// Items between brackets. A comma may follow the last one.
    fn sequence(&mut self, open: &str, close: &str, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.expect(open)?;
        while !self.accept(close) {
            item(self)?;
            if !self.accept(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.accept(token) { Ok(()) } else { Err(self.lacks(&format!("`{token}`"))) }
    }

    fn accept(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token.as_bytes());
        self.position += if found { token.len() } else { 0 };
        found
    }

    /// Skips white space, and gives what follows.
    fn rest(&mut self) -> &'a [u8] {
        let rest = self.text[self.position..].trim_ascii_start();
        self.position = self.text.len() - rest.len();
        rest
    }

    fn lacks(&mut self, wanted: &str) -> Error {
        let rest = self.rest();
        let found = rest[..rest.len().min(24)].trim_ascii_end().escape_ascii();
        error!(Malformed, "the header has \"{found}\" at byte {}, but must have {wanted} there", self.position)
    }
}
