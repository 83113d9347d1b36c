//! Resizing, one axis at a time, through tables of the positions that each output reads and of their weights.

use hotshoe_tensor::{DType, Result, bail, ensure};

use super::{Attributes, Operation, Operator, Outputs, windows::to_sizes};
use crate::array::Array;

pub(super) const OPERATORS: &[Operator] = &[Operator::exact("Resize", resize), Operator::exact("Upsample", resize)];

/// The most entries of one axis's table.
const LARGEST_TABLE: usize = 1 << 26;

/// What happens to one axis.
struct Stretch {
    axis: usize,
    from: usize,
    to: usize,
    scale: f64,
    /// The part that `tf_crop_and_resize` takes, as fractions of the axis.
    region: [f64; 2],
}

/// Where in the input an output position lies.
type Mapping = fn(&Stretch, f64) -> f64;

#[derive(Clone, Copy)]
enum Filter {
    /// With the rounding of a position, given the scale.
    Nearest(fn(f64, f64) -> f64),
    Linear,
    /// With the coefficient `a`.
    Cubic(f64),
}

struct Resizer {
    mapping: Mapping,
    filter: Filter,
    antialias: bool,
    exclude_outside: bool,
}

fn resize<'t>(op: &Operation<'t>) -> Outputs<'t> {
    let input = op.input(0)?;
    let default = if op.opset() < 11 { "asymmetric" } else { "half_pixel" };
    let transformation = op.text("coordinate_transformation_mode")?.unwrap_or(default);
    let (crops, filler) = (transformation == "tf_crop_and_resize", op.float("extrapolation_value")?.unwrap_or(0.0));
    let resizer = Resizer {
        mapping: mapping(transformation)?,
        filter: read_filter(op)?,
        antialias: op.flag("antialias")?.unwrap_or(false),
        exclude_outside: op.flag("exclude_outside")?.unwrap_or(false),
    };
    let mut stretches = read_stretches(op, crops)?;
    stretches.retain(|stretch| (stretch.from, stretch.scale, stretch.region) != (stretch.to, 1.0, [0.0, 1.0]));
    // Shrinking first leaves the least work.
    stretches.sort_by(|a, b| a.scale.total_cmp(&b.scale));

    let (mut result, limits) = match (resizer.filter, input.dtype()) {
        (Filter::Nearest(_), _) => (input, None),
        (_, DType::U8) => (input.cast(DType::F32)?, Some([0.0, 255.0])),
        (_, DType::I8) => (input.cast(DType::F32)?, Some([-128.0, 127.0])),
        (_, DType::I32) => (input.cast(DType::F64)?, Some([i32::MIN.into(), i32::MAX.into()])),
        (_, dtype) if dtype.is_float() => (input.widened()?, None),
        (_, dtype) => bail!(Unsupported, "elements of {dtype} can only be resized with a `mode` of nearest"),
    };
    for stretch in &stretches {
        result = resizer.along(result, stretch)?;
    }
    for stretch in stretches.iter().filter(|_| crops) {
        let shape = [&[stretch.to], &vec![1; input.rank() - 1 - stretch.axis][..]].concat();
        let is_inside = |index| (0.0..=stretch.from as f64 - 1.0).contains(&resizer.position(stretch, index));
        result = op.trace.table(DType::Bool, &shape, |index| u8::from(is_inside(index)))?.select(result, filler)?;
    }
    if let Some([lowest, highest]) = limits {
        result = result.round()?.max(lowest)?.min(highest)?;
    }
    Ok(vec![result.cast(input.dtype())?])
}

fn mapping(name: &str) -> Result<Mapping> {
    fn cropped(Stretch { from, to, region: [start, end], .. }: &Stretch, x: f64) -> f64 {
        let fraction = if *to > 1 { x / (*to as f64 - 1.0) } else { 0.5 };
        (start + fraction * (end - start)) * (*from as f64 - 1.0)
    }
    Ok(match name {
        "asymmetric" => |axis, x| x / axis.scale,
        "half_pixel" => |axis, x| (x + 0.5) / axis.scale - 0.5,
        "half_pixel_symmetric" => {
            |axis, x| (x + 0.5 - axis.to as f64 / 2.0) / axis.scale - 0.5 + axis.from as f64 / 2.0
        }
        "pytorch_half_pixel" => |axis, x| if axis.to > 1 { (x + 0.5) / axis.scale - 0.5 } else { 0.0 },
        "tf_half_pixel_for_nn" => |axis, x| (x + 0.5) / axis.scale,
        "align_corners" => |axis, x| if axis.to > 1 { cropped(axis, x) } else { 0.0 },
        "tf_crop_and_resize" => cropped,
        other => bail!(Unsupported, "a `coordinate_transformation_mode` of {other:?} is not supported"),
    })
}

fn read_filter(op: &Operation) -> Result<Filter> {
    let rounding: fn(f64, f64) -> f64 = match op.text("nearest_mode")? {
        // The old opsets leave this open, so it is as in ONNX Runtime.
        None if op.opset() < 11 => |x, scale| if scale < 1.0 { x.ceil() } else { x.floor() },
        None | Some("round_prefer_floor") => |x, _| (x - 0.5).ceil(),
        Some("round_prefer_ceil") => |x, _| (x + 0.5).floor(),
        Some("floor") => |x, _| x.floor(),
        Some("ceil") => |x, _| x.ceil(),
        Some(other) => bail!(Unsupported, "a `nearest_mode` of {other:?} is not supported"),
    };
    let coefficient = op.float("cubic_coeff_a")?.unwrap_or(-0.75);
    match op.text("mode")?.unwrap_or("nearest") {
        "nearest" => Ok(Filter::Nearest(rounding)),
        "linear" => Ok(Filter::Linear),
        "cubic" => Ok(Filter::Cubic(coefficient)),
        other => bail!(Unsupported, "`mode` is {other:?}, but must be nearest, linear or cubic"),
    }
}

fn read_stretches(op: &Operation, crops: bool) -> Result<Vec<Stretch>> {
    let (input, policy) = (op.input(0)?, op.text("keep_aspect_ratio_policy")?.unwrap_or("stretch"));
    let axes: Vec<_> = match op.ints("axes")? {
        Some(axes) => axes.iter().map(|&axis| input.axis(axis)).collect::<Result<_>>()?,
        None => (0..input.rank()).collect(),
    };
    let count = axes.len();
    ensure!((0..count).all(|at| !axes[..at].contains(&axes[at])), Malformed, "`axes` repeats an axis: {axes:?}");
    let given = |index| op.optional(index).filter(|array| array.len() > 0);
    let (region, scales, sizes) = match op.opset() {
        ..9 => (None, Some(op.require("scales", Attributes::floats)?.to_vec()), None),
        9..11 => (None, Some(op.input(1)?.contents()?), None),
        _ => (given(1).filter(|_| crops), given(2).map(Array::contents).transpose()?, given(3)),
    };
    let region = region.map_or_else(|| Ok([vec![0.0; count], vec![1.0; count]].concat()), Array::contents)?;
    ensure!(region.len() == 2 * count, InvalidArgument, "`roi` is {region:?}, but must hold {} values", 2 * count);

    let lengths = axes.iter().map(|&axis| input.shape()[axis]);
    let targets: Vec<(usize, f64)> = match (scales, sizes) {
        (Some(scales), None) => {
            let sound = scales.len() == count && scales.iter().all(|&scale| scale > 0.0 && scale.is_finite());
            ensure!(sound, InvalidArgument, "`scales` is {scales:?}, but must be {count} positive numbers");
            // The product is rounded to float32, so that 10 times 0.7 is 7.
            let scaled = |length, scale| if scale == 1.0 { length } else { (length as f32 * scale) as usize };
            lengths.zip(scales).map(|(length, scale)| (scaled(length, scale), scale.into())).collect()
        }
        (None, Some(sizes)) => {
            let sizes = to_sizes("sizes", &sizes.contents()?, count)?;
            let ratio = |(length, &size)| if size == length { 1.0 } else { size as f64 / length as f64 };
            let ratios = lengths.clone().zip(&sizes).map(ratio);
            let evenly =
                |scale: f64| lengths.clone().map(|length| ((length as f64 * scale).round() as usize, scale)).collect();
            match policy {
                "stretch" => sizes.iter().copied().zip(ratios).collect(),
                "not_larger" => evenly(ratios.fold(f64::INFINITY, f64::min)),
                "not_smaller" => evenly(ratios.fold(0.0, f64::max)),
                other => bail!(Unsupported, "a `keep_aspect_ratio_policy` of {other:?} is not supported"),
            }
        }
        _ => bail!(Malformed, "exactly one of `scales` and `sizes` must be given"),
    };
    let stretch = |(at, (to, scale)): (usize, _)| Stretch {
        axis: axes[at],
        from: input.shape()[axes[at]],
        to,
        scale,
        region: [region[at], region[count + at]],
    };
    Ok(targets.into_iter().enumerate().map(stretch).collect())
}

impl Resizer {
    /// A position that float32 cannot tell from a pixel's centre or edge is on it, as in runtimes that compute in that.
    fn position(&self, stretch: &Stretch, index: usize) -> f64 {
        let position = (self.mapping)(stretch, index as f64);
        let rounded = f64::from((position + 0.5) as f32) - 0.5;
        if (2.0 * rounded).fract() == 0.0 && (rounded - position).abs() < 1e-3 { rounded } else { position }
    }

    fn along<'t>(&self, input: Array<'t>, stretch: &Stretch) -> Result<Array<'t>> {
        let (&Stretch { axis, from, to, scale, .. }, trace) = (stretch, input.trace());
        if to == 0 {
            return input.narrow(axis, 0..0);
        }
        ensure!(from > 0, InvalidArgument, "cannot resize an empty axis to {to}");
        let squeeze = if self.antialias { scale.min(1.0) } else { 1.0 };
        let taps = match self.filter {
            Filter::Nearest(_) => 1,
            Filter::Linear => (1.0 / squeeze).ceil() as usize * 2,
            Filter::Cubic(_) => (2.0 / squeeze).ceil() as usize * 2,
        };
        ensure!(
            to.saturating_mul(taps) <= LARGEST_TABLE,
            Unsupported,
            "resizing an axis from {from} to {to} takes a table of more than {LARGEST_TABLE} entries"
        );
        let clamped = |source: f64| (source as i64).clamp(0, from as i64 - 1);
        if let Filter::Nearest(round) = self.filter {
            let source = |index| clamped(round(self.position(stretch, index), scale));
            return input.pick(axis, trace.table(DType::I64, &[to], source)?);
        }

        // Both tables are [taps, to].
        let source =
            |entry: usize| self.position(stretch, entry % to).floor() + (entry / to + 1) as f64 - (taps / 2) as f64;
        let weight = |entry: usize| {
            let distance = (source(entry) - self.position(stretch, entry % to)).abs() * squeeze;
            match self.filter {
                _ if self.exclude_outside && !(0.0..from as f64).contains(&source(entry)) => 0.0,
                Filter::Cubic(a) if distance <= 1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
                Filter::Cubic(a) if distance < 2.0 => a * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
                _ => (1.0 - distance).max(0.0),
            }
        };
        let totals: Vec<f64> = (0..to).map(|index| (0..taps).map(|tap| weight(tap * to + index)).sum()).collect();
        let share = |entry| if totals[entry % to] == 0.0 { 0.0 } else { weight(entry) / totals[entry % to] };
        let weights =
            trace.table(input.dtype(), &[&[taps, to], &vec![1; input.rank() - 1 - axis][..]].concat(), share)?;
        let read = input.pick(axis, trace.table(DType::I64, &[taps * to], |entry| clamped(source(entry)))?)?;
        let read = read.reshape(&[&input.shape()[..axis], &[taps, to], &input.shape()[axis + 1..]].concat())?;
        read.mul(weights)?.sum(&[axis])?.squeeze(axis)
    }
}
