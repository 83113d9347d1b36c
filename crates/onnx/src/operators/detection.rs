//! The operators on boxes. How much they read or give depends on the boxes, so they run on the host.

use hotshoe_tensor::{DType, Element, Result, Storage, Tensor, bail, convert, ensure};

use super::Operator;
use crate::run::{Host, elements, item};

pub(super) const OPERATORS: &[Operator] =
    &[Operator::host("NonMaxSuppression", non_max_suppression), Operator::host("RoiAlign", roi_align)];

/// The most samples that one region takes along an axis.
const MOST_SAMPLES: usize = 1 << 14;

/// The lowest and the highest coordinate along each axis.
type Bounds = [[f32; 2]; 2];

fn non_max_suppression(host: &mut Host) -> Result<Vec<Tensor>> {
    let (boxes, scores) = (host.input(0)?, host.input(1)?);
    let (classes, count) = match (boxes.shape(), scores.shape()) {
        (&[batch, count, 4], &[same, classes, scored]) if (batch, count) == (same, scored) => (classes, count),
        (boxes, scores) => bail!(InvalidArgument, "boxes of shape {boxes:?} do not fit scores of shape {scores:?}"),
    };
    let most = usize::try_from(scalar::<i64>(host, 2)?.unwrap_or(0)).unwrap_or(0);
    let (most_overlap, least_score) = (scalar::<f32>(host, 3)?.unwrap_or(0.0), scalar::<f32>(host, 4)?);
    let is_centered = host.flag("center_point_box")?.unwrap_or(false);
    let bounds = |corners: &[f32]| {
        [0, 1].map(|axis| match (corners[axis], corners[axis + 2]) {
            (center, size) if is_centered => [center - size / 2.0, center + size / 2.0],
            (a, b) => [a.min(b), a.max(b)],
        })
    };
    let boxes: Vec<Bounds> = elements::<f32>(&boxes)?.chunks(4).map(bounds).collect();

    let mut selected = Vec::new();
    for (row, scores) in elements::<f32>(&scores)?.chunks(count.max(1)).enumerate() {
        let (boxes, mut kept) = (&boxes[row / classes * count..], Vec::<usize>::new());
        let mut ranked: Vec<_> = (0..count).filter(|&at| least_score.is_none_or(|least| scores[at] > least)).collect();
        ranked.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        for candidate in ranked {
            if kept.len() == most {
                break;
            }
            if !kept.iter().any(|&other| overlap(boxes[candidate], boxes[other]) > most_overlap) {
                host.checkpoint()?;
                kept.push(candidate);
            }
        }
        selected.extend(kept.into_iter().flat_map(|at| [row / classes, row % classes, at].map(|index| index as i64)));
    }
    let shape = [selected.len() / 3, 3];
    Ok(vec![Tensor::from_vec(selected, &shape)?])
}

/// An input of one element, unless it is absent or empty.
fn scalar<T: Element>(host: &Host, index: usize) -> Result<Option<T>> {
    host.optional(index)?.filter(|tensor| tensor.byte_len() > 0).as_ref().map(item).transpose()
}

/// Intersection over union.
fn overlap(a: Bounds, b: Bounds) -> f32 {
    let area = |bounds: Bounds| bounds.iter().map(|[low, high]| (high - low).max(0.0)).product::<f32>();
    let shared = area([0, 1].map(|axis| [a[axis][0].max(b[axis][0]), a[axis][1].min(b[axis][1])]));
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}

fn roi_align(host: &mut Host) -> Result<Vec<Tensor>> {
    let (input, regions, owners) = (host.input(0)?, host.input(1)?, host.input(2)?);
    let (batch, channels, lengths, count) = match (input.shape(), regions.shape(), owners.shape()) {
        (&[batch, channels, height @ (1..), width @ (1..)], &[count, 4], &[same]) if count == same => {
            (batch, channels, [height, width], count)
        }
        shapes => bail!(InvalidArgument, "the shapes {shapes:?} must be [N, C, H, W], [regions, 4] and [regions]"),
    };
    let averages = match host.text("mode")?.unwrap_or("avg") {
        "avg" => true,
        "max" => false,
        other => bail!(Unsupported, "`mode` is {other:?}, but must be avg or max"),
    };
    let is_half_pixel = match host.text("coordinate_transformation_mode")? {
        None => host.opset() >= 16,
        Some("half_pixel") => true,
        Some("output_half_pixel") => false,
        Some(other) => bail!(Unsupported, "a `coordinate_transformation_mode` of {other:?} is not supported"),
    };
    let bins = [host.count("output_height")?.unwrap_or(1), host.count("output_width")?.unwrap_or(1)];
    let (ratio, scale) =
        (host.count("sampling_ratio")?.unwrap_or(0), host.float("spatial_scale")?.unwrap_or(1.0) as f32);
    let (pixels, regions, owners) = (elements::<f64>(&input)?, elements::<f32>(&regions)?, elements::<i64>(&owners)?);

    // For each bin along an axis, the pixels that its samples read, with their weights: two for each sample.
    let taps = |region: &[f32], axis: usize| -> Result<Vec<Vec<(usize, f64)>>> {
        let [start, end] = [1, 3].map(|at| region[at - axis] * scale - if is_half_pixel { 0.5 } else { 0.0 });
        let size = if is_half_pixel { end - start } else { (end - start).max(1.0) } / bins[axis] as f32;
        let samples = if ratio > 0 { ratio } else { size.ceil() as usize };
        let fits = samples.max(1).saturating_mul(bins[axis]) <= MOST_SAMPLES;
        ensure!(fits, Unsupported, "the region {region:?} takes more than {MOST_SAMPLES} samples along an axis");
        let at = |bin, sample| start + bin as f32 * size + (sample as f32 + 0.5) * size / samples as f32;
        let bin = |bin| (0..samples).flat_map(|sample| neighbours(at(bin, sample), lengths[axis])).collect();
        Ok((0..bins[axis]).map(bin).collect())
    };
    let (shape, plane) = ([count, channels, bins[0], bins[1]], lengths[0] * lengths[1]);
    let results = Storage::filled(DType::F64.byte_len(&shape)?, |bytes| {
        let mut results = bytemuck::cast_slice_mut::<_, f64>(bytes).iter_mut();
        for (region, &owner) in regions.chunks(4).zip(&owners) {
            ensure!((0..batch as i64).contains(&owner), InvalidArgument, "a region is of image {owner} of {batch}");
            let (rows, columns) = (taps(region, 0)?, taps(region, 1)?);
            for pixels in pixels[owner as usize * channels * plane..].chunks(plane).take(channels) {
                host.checkpoint()?;
                for ((rows, columns), result) in pairs(&rows, &columns).zip(&mut results) {
                    let terms = pairs(rows, columns).map(|((y, a), (x, b))| a * b * pixels[y * lengths[1] + x]);
                    // ONNX takes the maximum of the weighted pixels, not of the samples.
                    *result = match averages {
                        true => terms.sum::<f64>() / (rows.len() * columns.len() / 4).max(1) as f64,
                        false => terms.reduce(f64::max).unwrap_or(0.0),
                    };
                }
            }
        }
        Ok(())
    })?;
    let dtype = input.dtype();
    let cast =
        Storage::filled(dtype.byte_len(&shape)?, |out| convert::convert(DType::F64, results.bytes(), dtype, out))?;
    Ok(vec![Tensor::from_storage(dtype, &shape, cast)?])
}

/// The pixels on both sides of a position, with their weights. More than a pixel outside the axis, those are zero.
fn neighbours(at: f32, length: usize) -> [(usize, f64); 2] {
    if !(-1.0..=length as f32).contains(&at) {
        return [(0, 0.0); 2];
    }
    let at = f64::from(at).clamp(0.0, (length - 1) as f64);
    [(at as usize, 1.0 - at.fract()), ((at as usize + 1).min(length - 1), at.fract())]
}

fn pairs<'a, T>(outer: &'a [T], inner: &'a [T]) -> impl Iterator<Item = (&'a T, &'a T)> {
    outer.iter().flat_map(move |a| inner.iter().map(move |b| (a, b)))
}
