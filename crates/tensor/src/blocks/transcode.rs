//! Moving codes into the block types that kernels read, without fitting them anew.

use half::f16;

use super::{BlockParts, decode, encode, join::join, levels::Levels};
use crate::{DType, Result, bail, ensure};

/// IQ2's magnitudes 8, 25 and 43 do not fit 6 bits. Times this factor, 5, 16 and 27 come closest: 0.9% RMS.
const IQ2_FACTOR: f32 = 1.584;

/// The type that a matrix stored as `stored` runs in: its own if kernels read it, and otherwise the smallest that they
/// do read and that holds its values to within 1% RMS.
pub fn running_type(stored: DType) -> DType {
    use DType::*;
    match stored {
        TQ1_0 | TQ2_0 => Q2K,
        Q1_0 | Q2_0 => Q4_0,
        IQ1S | IQ3S => Q4K,
        IQ1M | IQ2XXS | IQ2XS | IQ2S | IQ3XXS => Q6K,
        NVFP4 => Q8_0,
        _ => stored,
    }
}

/// Converts whole blocks to their [`running_type`], filling `out`.
pub fn transcode(stored: DType, bytes: &[u8], out: &mut [u8]) -> Result<()> {
    let (running, count) = (running_type(stored), bytes.len() / stored.block_bytes() * stored.block_len());
    stored.check_byte_len(&[count], bytes.len())?;
    running.check_byte_len(&[count], out.len())?;
    if running == stored {
        out.copy_from_slice(bytes);
        return Ok(());
    }
    let outs = out.chunks_exact_mut(running.byte_len(&[stored.block_len()])?);
    for (block, out) in bytes.chunks_exact(stored.block_bytes()).zip(outs) {
        if Levels::takes(stored) {
            move_levels(stored, &Levels::of(stored, block), out)?;
        } else {
            let values = &mut [0.0; 256][..stored.block_len()];
            decode(stored, block, values)?;
            encode(running, values, out)?;
        }
    }
    Ok(())
}

fn move_levels(stored: DType, &Levels { unit, multiples, ref levels }: &Levels, out: &mut [u8]) -> Result<()> {
    let running = running_type(stored);
    let mut parts = BlockParts { sub_scales: multiples, sub_mins: multiples, ..BlockParts::default() };
    let (scale, min) = match stored {
        DType::Q1_0 | DType::Q2_0 => {
            return encode_codes(running, &levels.map(|level| (level + 1) as u8)[..stored.block_len()], 1, unit, out);
        }
        DType::TQ1_0 | DType::TQ2_0 => {
            parts.codes = levels.map(|level| (level + 1) as u8);
            (unit, unit)
        }
        // Their levels are odd, and so lie two apart from the lowest one up.
        DType::IQ1S | DType::IQ3S => {
            let reach = if stored == DType::IQ1S { 9 } else { 15 };
            parts.codes = levels.map(|level| (level + reach) as u8 / 2);
            parts.sub_scales = std::array::from_fn(|group| multiples[2 * group % 16]);
            parts.sub_mins = parts.sub_scales;
            (2.0 * unit, f32::from(reach) * unit)
        }
        DType::IQ2XXS | DType::IQ2XS | DType::IQ2S => {
            let narrowed = |level: i8| match level.abs() {
                8 => 5,
                25 => 16,
                _ => 27,
            };
            parts.codes = levels.map(|level| (32 + level.signum() * narrowed(level)) as u8);
            (IQ2_FACTOR * unit, 0.0)
        }
        _ => {
            parts.codes = levels.map(|level| (32 + level) as u8);
            (unit, 0.0)
        }
    };
    (parts.scale, parts.min) = (half_bits(running, scale)?, half_bits(running, min)?);
    join(running, &parts, out);
    Ok(())
}

/// Writes the weights `scale * (code - zero)` as blocks of Q4_0, Q4_1 or Q8_0, which must have a code for each.
///
/// Nothing is rounded but the scale, and Q4_1's minimum, to float16.
pub fn encode_codes(dtype: DType, codes: &[u8], zero: u8, scale: f32, out: &mut [u8]) -> Result<()> {
    // The code of the lowest value that the type has, how many values follow it, and how it spells the lowest.
    let (lowest, span, spelling) = match dtype {
        DType::Q4_0 => (i32::from(zero) - 8, 15, 0),
        DType::Q4_1 => (0, 15, 0),
        DType::Q8_0 => (i32::from(zero) - 128, 255, 128),
        _ => bail!(Unsupported, "cannot encode codes as {dtype}"),
    };
    dtype.check_byte_len(&[codes.len()], out.len())?;
    let fits = codes.iter().fold(true, |fits, &code| fits & (0..=span).contains(&(i32::from(code) - lowest)));
    ensure!(fits, InvalidArgument, "a code lies too far from its zero point {zero} for {dtype}");
    let min = if dtype == DType::Q4_1 { half_bits(dtype, -scale * f32::from(zero))? } else { 0 };
    let mut parts = BlockParts { scale: half_bits(dtype, scale)?, min, ..BlockParts::default() };
    for (codes, out) in codes.as_chunks::<32>().0.iter().zip(out.chunks_exact_mut(dtype.block_bytes())) {
        parts.codes[..32].copy_from_slice(&codes.map(|code| code.wrapping_add((spelling - lowest) as u8)));
        join(dtype, &parts, out);
    }
    Ok(())
}

fn half_bits(dtype: DType, scale: f32) -> Result<u16> {
    let half = f16::from_f32(scale);
    ensure!(half.is_finite(), InvalidArgument, "a block's scale is {scale:e}, which {dtype} cannot hold");
    Ok(half.to_bits())
}
