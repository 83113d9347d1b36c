//! Codes that take fewer bits than a byte.

use hotshoe_graph::Binary;
use hotshoe_tensor::{DType, Result, Storage, Tensor, bail, convert, ensure, error};

use super::{Attributes, Operation, Operator, Outputs, quantize::dtype_attribute};
use crate::{array::Array, run::Host};

pub(super) const OPERATORS: &[Operator] = &[
    Operator::host("DequantizePacked", dequantize_packed),
    Operator::exact("Pack", pack),
    Operator::exact("Unpack", unpack),
];

/// `count` digits, the least significant first, make one number.
#[derive(Clone, Copy)]
struct Digits {
    radix: i64,
    count: usize,
}

impl Digits {
    /// How codes make a group, and how bits do.
    fn read(op: &Operation) -> Result<[Self; 2]> {
        let (radix, count) = match (op.int("bits")?, op.int("radix")?, op.count("group_size")?) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(count @ 1..63)) if radix.checked_pow(count as u32).is_some() => {
                (radix, count)
            }
            (bits, radix, count) => bail!(
                Malformed,
                "needs `bits` from 1 to 8, or a `radix` from 2 to 256 whose power `group_size` is below 2^63, but has \
                 {bits:?}, {radix:?} and {count:?}"
            ),
        };
        Ok([Self { radix, count }, Self { radix: 2, count: (radix.pow(count as u32) - 1).ilog2() as usize + 1 }])
    }

    fn of_word(dtype: DType) -> Result<Self> {
        ensure!(matches!(dtype, DType::U8 | DType::U32), InvalidArgument, "words must be uint8 or uint32, not {dtype}");
        Ok(Self { radix: 2, count: 8 * dtype.block_bytes() })
    }

    fn powers(self, like: Array<'_>) -> Result<Array<'_>> {
        like.trace().table(DType::I64, &[self.count], |place| self.radix.pow(place as u32))
    }

    /// From int64 digits along the last axis, which zeros fill up, to numbers.
    fn join(self, digits: Array<'_>) -> Result<Array<'_>> {
        let last = digits.axis(-1)?;
        let (size, numbers) = (digits.size(last)?, digits.size(last)?.div_ceil(self.count));
        let digits =
            digits.pad(last, [0, numbers * self.count - size], 0.0)?.split_axis(last, [numbers, self.count])?;
        digits.mul(self.powers(digits)?)?.sum(&[last + 1])?.squeeze(last + 1)
    }

    /// Undoes [`join`](Self::join).
    fn split(self, numbers: Array<'_>) -> Result<Array<'_>> {
        let digits = numbers.unsqueeze(numbers.rank())?.div(self.powers(numbers)?)?;
        digits.binary(Binary::Rem, self.radix as f64)?.merge_axes(numbers.axis(-1)?)
    }
}

fn pack<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (codes, [group, bits]) = (op.input(0)?, Digits::read(op)?);
    let (axis, last) = (codes.axis(op.int("axis")?.unwrap_or(-1))?, codes.axis(-1)?);
    let dtype = dtype_attribute(op, "output_type")?.unwrap_or(DType::U8);
    let stream = bits.split(group.join(codes.move_axis(axis, last)?.cast(DType::I64)?)?)?;
    Ok(vec![Digits::of_word(dtype)?.join(stream)?.cast(dtype)?.move_axis(last, axis)?])
}

fn unpack<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let (words, [group, bits], count) = (op.input(0)?, Digits::read(op)?, op.input(1)?.item::<i64>()?);
    let (axis, last) = (words.axis(op.int("axis")?.unwrap_or(-1))?, words.axis(-1)?);
    let (word, size) = (Digits::of_word(words.dtype())?, words.size(axis)?);
    let used = usize::try_from(count).ok().and_then(|count| count.div_ceil(group.count).checked_mul(bits.count));
    let Some(used) = used.filter(|used| used.div_ceil(word.count) == size) else {
        bail!(InvalidArgument, "{count} codes do not fill {size} words")
    };
    let words = words.move_axis(axis, last)?;
    let codes = if words.dtype() == DType::U8 && group.radix == 1 << bits.count.min(9) && 8 % bits.count == 0 {
        split_bytes(words, bits.count)?
    } else {
        group.split(bits.join(word.split(words.cast(DType::I64)?)?.narrow(last, 0..used)?)?)?.cast(DType::U8)?
    };
    Ok(vec![codes.narrow(last, 0..count as usize)?.move_axis(last, axis)?])
}

/// Lengthens the last axis by taking each byte as codes of 1, 2, 4 or 8 `bits`, the low ones first.
pub(super) fn split_bytes(bytes: Array<'_>, bits: usize) -> Result<Array<'_>> {
    ensure!(bytes.dtype() == DType::U8, InvalidArgument, "packed codes must be uint8, not {}", bytes.dtype());
    if bits == 8 {
        return Ok(bytes);
    }
    let shifts = bytes.trace().table(DType::U8, &[8 / bits], |place| (place * bits) as u8)?;
    let codes = bytes.unsqueeze(bytes.rank())?.binary(Binary::ShiftRight, shifts)?;
    codes.and(f64::from((1 << bits) - 1))?.merge_axes(bytes.axis(-1)?)
}

fn dequantize_packed(host: &mut Host) -> Result<Vec<Tensor>> {
    let (bytes, format) = (host.input(0)?, host.require("format", Attributes::text)?);
    let is_format = |dtype: &&DType| dtype.is_quantized() && format.strip_prefix("gguf:") == Some(dtype.name());
    let packed =
        *DType::ALL.iter().find(is_format).ok_or_else(|| error!(Unsupported, "the format `{format}` is unknown"))?;
    let sizes = host.require("shape", Attributes::ints)?;
    let shape: Result<Vec<usize>, _> = sizes.iter().map(|&size| size.try_into()).collect();
    let shape = shape.map_err(|_| error!(Malformed, "the shape {sizes:?} has a negative size"))?;
    let dtype = dtype_attribute(host, "output_dtype")?.unwrap_or(DType::F32);
    ensure!(bytes.dtype() == DType::U8, InvalidArgument, "packed blocks must be uint8, not {}", bytes.dtype());
    let (found, wanted) = (bytes.bytes()?.len(), packed.byte_len(&shape)?);
    ensure!(
        found == wanted,
        InvalidArgument,
        "there are {found} bytes, but {packed} of shape {shape:?} takes {wanted}"
    );
    let storage = Storage::filled(dtype.byte_len(&shape)?, |out| convert::convert(packed, bytes.bytes()?, dtype, out))?;
    Ok(vec![Tensor::from_storage(dtype, &shape, storage)?])
}
