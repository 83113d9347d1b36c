//! Decides the type that each tensor is written in, and converts it when it is asked for.

use std::{collections::BTreeMap, sync::Arc};

use hotshoe_cpu::CpuBackend;
use hotshoe_models::has_row_per_token;
use hotshoe_params::{Entry, Format};
use hotshoe_runtime::{Encoding, WeightType};
use hotshoe_tensor::{DType, Result, Storage, Tensor, blocks, convert, ensure};

use super::Meter;

/// Parts of the names of tensors that may have two axes, but are no weights of a product: norms, biases, the scales of
/// other tensors, and what llama.cpp needs in float32 (routers, convolutions, positions and token types).
const NOT_MATRICES: &[&str] = &["norm", "bias", "scale", "ffn_gate_inp", "conv1d", "position_embd", "token_types"];

/// Applies `weights` to one tensor after another.
pub struct Recoder {
    weights: Option<WeightType>,
    format: Format,
    cpu: CpuBackend,
    meter: Arc<Meter>,
    has_changed_a_type: bool,
    /// The matrices that did not get the type asked for, by what they got and why.
    exceptions: BTreeMap<String, Vec<String>>,
}

impl Recoder {
    pub fn new(weights: Option<WeightType>, format: Format, meter: Arc<Meter>) -> Result<Self> {
        if let Some(asked) = weights {
            ensure!(
                holds_blocks(format) || !usual_encoding(asked, false).dtype().is_quantized(),
                InvalidArgument,
                "weights is {asked}, but {format} cannot hold block types; write gguf or irpa, or choose a float type"
            );
        }
        let cpu = CpuBackend::new()?;
        Ok(Self { weights, format, cpu, meter, has_changed_a_type: false, exceptions: BTreeMap::new() })
    }

    /// The entry to write for `entry`. No bytes are read yet.
    pub fn recode(&mut self, key: &str, entry: &Entry) -> Result<Entry> {
        let (Some(stored), Some(shape)) = (entry.dtype(), entry.shape()) else {
            if self.weights.is_some() {
                self.note(
                    key,
                    format!("copied as {}, which cannot be decoded", entry.type_name().unwrap_or("bare bytes")),
                );
            }
            return Ok(entry.clone());
        };
        let encoding = self.weights.map_or(Encoding::Plain(stored), |asked| self.choose(asked, key, stored, shape));
        let format = self.format;
        ensure!(
            holds_blocks(format) || !encoding.dtype().is_quantized(),
            InvalidArgument,
            "tensor {key:?} is {stored}, a block type that {format} cannot hold; {}",
            match blocks::can_decode(stored) {
                true => "decode it with --weights float32, float16 or bfloat16",
                false => "it cannot be decoded either, so write gguf or irpa",
            }
        );
        self.encode(key, entry, encoding)
    }

    /// `entry` as `dtype`, whatever `weights` says.
    pub fn cast(&mut self, key: &str, entry: &Entry, dtype: DType) -> Result<Entry> {
        self.encode(key, entry, Encoding::Plain(dtype))
    }

    pub fn has_changed_a_type(&self) -> bool {
        self.has_changed_a_type
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.exceptions.iter().map(|(what, keys)| match keys.len() {
            1 => format!("tensor {:?} is {what}", keys[0]),
            count => format!("{count} tensors, such as {:?}, are {what}", keys[0]),
        })
    }

    fn choose(&mut self, asked: WeightType, key: &str, stored: DType, shape: &[usize]) -> Encoding {
        if convert::check(stored, DType::F32).is_err() {
            self.note(key, format!("copied as {stored}, which cannot be decoded"));
            return Encoding::Plain(stored);
        }
        let holds_weights = stored.is_float() || stored.is_quantized();
        match shape {
            &[_, .., width] if holds_weights && !NOT_MATRICES.iter().any(|part| key.contains(part)) => {
                let per_token = has_row_per_token(key);
                let (usual, chosen) =
                    (usual_encoding(asked, per_token), Encoding::choose(asked, stored, width, per_token));
                if chosen != usual {
                    let block = usual.dtype().block_len();
                    self.note(key, format!("written as {chosen}: {usual} needs rows of a multiple of {block} values"));
                }
                chosen
            }
            // The rest never loses precision.
            _ if holds_weights && asked == WeightType::Float32 && stored != DType::F64 => Encoding::Plain(DType::F32),
            _ if stored.is_quantized() && !holds_blocks(self.format) => Encoding::Plain(DType::F32),
            _ => Encoding::Plain(stored),
        }
    }

    fn encode(&mut self, key: &str, entry: &Entry, encoding: Encoding) -> Result<Entry> {
        let (Some(stored), Some(shape)) = (entry.dtype(), entry.shape()) else { return Ok(entry.clone()) };
        if encoding == Encoding::Plain(stored) {
            return Ok(entry.clone());
        }
        let dtype = encoding.dtype();
        let (cpu, meter) = (self.cpu, self.meter.clone());
        let encoded = match entry.splat_pattern().filter(|_| self.format == Format::Irpa) {
            // One value in another float type is a splat too, but a block is longer than any pattern.
            Some(pattern)
                if stored.block_bytes().is_multiple_of(pattern.len())
                    && !dtype.is_quantized()
                    && !stored.is_quantized() =>
            {
                let value = Entry::splat(pattern, stored.block_bytes())?.typed(stored, &[1])?.tensor()?;
                let value = encode(cpu, &value, encoding, &meter)
                    .map_err(|error| error.within(format_args!("tensor {key:?}")))?;
                Entry::splat(value.bytes()?, dtype.byte_len(shape)?)?.typed(dtype, shape)?
            }
            Some(_) => {
                self.note(key, format!("kept as {stored}, so as to stay a splat"));
                return Ok(entry.clone());
            }
            None => {
                let entry = entry.clone();
                Entry::computed(dtype, shape, move || encode(cpu, &entry.tensor()?, encoding, &meter))?
            }
        };
        self.has_changed_a_type = true;
        Ok(encoded)
    }

    fn note(&mut self, key: &str, what: String) {
        self.exceptions.entry(what).or_default().push(key.into());
    }
}

fn holds_blocks(format: Format) -> bool {
    matches!(format, Format::Gguf | Format::Irpa)
}

/// What a matrix gets if its rows fit any block, as empty rows do.
fn usual_encoding(asked: WeightType, per_token: bool) -> Encoding {
    Encoding::choose(asked, DType::F32, 0, per_token)
}

/// Converts a tensor, and lets go of the file pages that it was read from.
fn encode(cpu: CpuBackend, source: &Tensor, encoding: Encoding, meter: &Meter) -> Result<Tensor> {
    let encoded = match encoding {
        Encoding::Plain(dtype) => cpu.cast(source, dtype, &|_, _| meter.repeat())?,
        Encoding::Int8Rows => encode_int8(source, meter)?,
    };
    check_range(source, &encoded)?;
    source.release_pages();
    Ok(encoded)
}

fn encode_int8(source: &Tensor, meter: &Meter) -> Result<Tensor> {
    let shape = source.shape();
    let width = shape.last().copied().unwrap_or_default();
    let storage = Storage::filled(DType::Q8_0.byte_len(shape)?, |out| {
        for (row, out) in out.chunks_mut(DType::Q8_0.byte_len(&[width])?.max(1)).enumerate() {
            if row.is_multiple_of(1024) {
                meter.repeat()?;
            }
            let values = read_as(source, row * width, width, DType::F32)?;
            blocks::encode_int8_row(values.as_slice()?, out)?;
        }
        Ok(())
    })?;
    Tensor::from_storage(DType::Q8_0, shape, storage)
}

/// A cast rounds what is too large to infinity, which would ruin a model. The block encoders refuse it by themselves.
fn check_range(source: &Tensor, encoded: &Tensor) -> Result<()> {
    /// A whole number of any type's blocks.
    const RUN: usize = 1 << 12;
    fn holds<const N: usize>(bytes: &[u8], is_it: impl Fn([u8; N]) -> bool) -> bool {
        bytes.as_chunks().0.iter().fold(false, |found, &element| found | is_it(element))
    }

    let dtype = encoded.dtype();
    let has_infinity: fn(&[u8]) -> bool = match dtype {
        DType::F16 => |run| holds(run, |x| u16::from_le_bytes(x) << 1 == 0x7C00 << 1),
        DType::BF16 => |run| holds(run, |x| u16::from_le_bytes(x) << 1 == 0x7F80 << 1),
        DType::F32 if source.dtype() == DType::F64 => |run| holds(run, |x| f32::from_le_bytes(x).is_infinite()),
        _ => return Ok(()),
    };
    let runs = encoded.bytes()?.chunks(RUN * dtype.block_bytes()).enumerate();
    for (number, run) in runs.filter(|(_, run)| has_infinity(run)) {
        let read = |tensor| read_as(tensor, number * RUN, run.len() / dtype.block_bytes(), DType::F64);
        let (before, after) = (read(source)?, read(encoded)?);
        for (before, after) in before.as_slice::<f64>()?.iter().zip(after.as_slice::<f64>()?) {
            ensure!(
                after.is_finite() || !before.is_finite(),
                InvalidArgument,
                "the value {before:e} is too large for {dtype}; choose other weights"
            );
        }
    }
    Ok(())
}

/// `count` elements from number `first` on, as a vector of `dtype`.
fn read_as(tensor: &Tensor, first: usize, count: usize, dtype: DType) -> Result<Tensor> {
    let stored = tensor.dtype();
    let mut bytes = vec![0; stored.byte_len(&[count])?];
    tensor.read_bytes(stored.byte_len(&[first])?, &mut bytes)?;
    let storage = Storage::filled(dtype.byte_len(&[count])?, |out| convert::convert(stored, &bytes, dtype, out))?;
    Tensor::from_storage(dtype, &[count], storage)
}
