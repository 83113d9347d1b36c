//! The attributes that say how a window slides, which convolutions and pools share.

use hotshoe_graph::Window;
use hotshoe_tensor::{Result, bail, ensure};

use super::Operation;
use crate::array::Array;

/// The largest size, stride, dilation or padding of a window.
const LARGEST: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum AutoPad {
    Explicit,
    Valid,
    SameUpper,
    SameLower,
}

/// What a node says of one axis.
#[derive(Clone, Copy)]
pub(super) struct Slide {
    pub size: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before and after the axis. Zeros unless the padding is explicit.
    pub pads: [usize; 2],
    pub auto_pad: AutoPad,
}

impl Slide {
    /// How many elements one place of the window spans.
    pub fn reach(self) -> usize {
        (self.size - 1) * self.dilation + 1
    }

    /// Shares padding between the two ends.
    pub fn split(self, total: usize) -> [usize; 2] {
        let before = if self.auto_pad == AutoPad::SameUpper { total / 2 } else { total.div_ceil(2) };
        [before, total - before]
    }

    /// The padding before and after an axis of this `length`.
    pub fn padding(self, length: usize) -> [usize; 2] {
        if matches!(self.auto_pad, AutoPad::Explicit | AutoPad::Valid) {
            return self.pads;
        }
        let last_start = length.saturating_sub(1) / self.stride * self.stride;
        self.split((last_start + self.reach()).saturating_sub(length.max(1)))
    }

    /// Whether the last place of `window` ends beyond the padding of an axis of this `length`.
    pub fn overhangs(self, window: Window, length: usize) -> bool {
        let [before, after] = self.padding(length);
        window.places.saturating_sub(1) * self.stride + self.reach() > before + length + after
    }

    /// With `ceil_mode`, a last place may overhang the padding, unless it would start there.
    pub fn window(self, length: usize, ceil_mode: bool) -> Result<Window> {
        let (Self { size, stride, dilation, .. }, [padding, after]) = (self, self.padding(length));
        let places_with =
            |slack: usize| (length + padding + after + slack + stride).saturating_sub(self.reach()) / stride;
        let mut places = places_with(if ceil_mode { stride - 1 } else { 0 });
        if ceil_mode && places > 0 && (places - 1) * stride >= length + padding {
            places -= 1;
        }
        // ONNX's text and its shape inference disagree on this.
        let is_unclear = self.auto_pad == AutoPad::Valid && places != places_with(0);
        ensure!(!is_unclear, Unsupported, "`ceil_mode` with an `auto_pad` of VALID is not supported: give `pads`");
        ensure!(
            places > 0 || length == 0,
            InvalidArgument,
            "a window that spans {} does not fit in an axis of size {length} with padding {:?}",
            self.reach(),
            [padding, after]
        );
        Ok(Window { size, stride, dilation, padding, places })
    }
}

/// Reads `kernel_shape`, which must agree with `kernel`, and `strides`, `dilations`, `pads` and `auto_pad`.
pub(super) fn read_slides(op: &Operation, kernel: &[usize]) -> Result<Vec<Slide>> {
    let rank = kernel.len();
    let declared = read_sizes(op, "kernel_shape", rank)?.unwrap_or_else(|| kernel.to_vec());
    ensure!(declared == kernel, InvalidArgument, "`kernel_shape` is {declared:?}, but the filters are {kernel:?}");
    let strides = read_sizes(op, "strides", rank)?.unwrap_or_else(|| vec![1; rank]);
    let dilations = read_sizes(op, "dilations", rank)?.unwrap_or_else(|| vec![1; rank]);
    let pads = read_sizes(op, "pads", 2 * rank)?.unwrap_or_else(|| vec![0; 2 * rank]);
    for (name, values, least) in
        [("kernel_shape", kernel, 1), ("strides", &strides, 1), ("dilations", &dilations, 1), ("pads", &pads, 0)]
    {
        let fits = values.iter().all(|value| (least..=LARGEST).contains(value));
        ensure!(fits, InvalidArgument, "`{name}` is {values:?}, but each must be from {least} to {LARGEST}");
    }
    let auto_pad = match op.text("auto_pad")?.unwrap_or_default() {
        "" | "NOTSET" => AutoPad::Explicit,
        "VALID" => AutoPad::Valid,
        "SAME_UPPER" => AutoPad::SameUpper,
        "SAME_LOWER" => AutoPad::SameLower,
        other => bail!(Unsupported, "`auto_pad` is {other:?}, but must be NOTSET, VALID, SAME_UPPER or SAME_LOWER"),
    };
    let agree = auto_pad == AutoPad::Explicit || pads.iter().all(|&pad| pad == 0);
    ensure!(agree, Malformed, "`pads` is {pads:?}, but cannot be given with `auto_pad`");
    let slide = |axis| Slide {
        size: kernel[axis],
        stride: strides[axis],
        dilation: dilations[axis],
        pads: [pads[axis], pads[rank + axis]],
        auto_pad,
    };
    Ok((0..rank).map(slide).collect())
}

/// The windows of a `kernel` over axes of these `sizes`.
pub(super) fn read_windows(op: &Operation, sizes: &[usize], kernel: &[usize], ceil_mode: bool) -> Result<Vec<Window>> {
    ensure!(sizes.len() == kernel.len(), InvalidArgument, "a window of shape {kernel:?} cannot slide over {sizes:?}");
    read_slides(op, kernel)?.into_iter().zip(sizes).map(|(slide, &size)| slide.window(size, ceil_mode)).collect()
}

/// An attribute that lists `count` sizes, unless it is absent or empty.
pub(super) fn read_sizes(op: &Operation, name: &str, count: usize) -> Result<Option<Vec<usize>>> {
    op.ints(name)?.filter(|values| !values.is_empty()).map(|values| to_sizes(name, values, count)).transpose()
}

/// The `count` sizes that the attribute or input `name` must hold.
pub(super) fn to_sizes(name: &str, values: &[i64], count: usize) -> Result<Vec<usize>> {
    let fits = values.len() == count && values.iter().all(|value| (0..1 << 31).contains(value));
    ensure!(fits, InvalidArgument, "`{name}` is {values:?}, but must be {count} sizes from 0 to 2^31");
    Ok(values.iter().map(|&value| value as usize).collect())
}

/// Splits the shape `[batch, channels, positions...]`, which has at least one axis of positions.
pub(super) fn split_shape(array: Array<'_>) -> Result<(usize, usize, &[usize])> {
    match array.shape() {
        [batch, channels, positions @ ..] if !positions.is_empty() => Ok((*batch, *channels, positions)),
        shape => bail!(InvalidArgument, "an array has shape {shape:?}, but must be of rank 3 or more"),
    }
}

/// Turns the last axes into the places of `windows`, and adds an axis for the taps of each. Padding reads `filler`.
pub(super) fn unfold<'t>(mut array: Array<'t>, windows: &[Window], filler: f64) -> Result<Array<'t>> {
    let first = array.axis(-(windows.len() as i64))?;
    for (axis, window) in (first..).zip(windows) {
        let span = window.places.saturating_sub(1) * window.stride + (window.size - 1) * window.dilation + 1;
        array = array.pad(axis, [window.padding, span.saturating_sub(window.padding + array.size(axis)?)], filler)?;
    }
    (first..).zip(windows).try_fold(array, |array, (axis, window)| {
        array.windows(axis, (window.places, window.stride), (window.size, window.dilation))
    })
}
