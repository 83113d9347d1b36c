//! What the products with weights compute.

use hotshoe_tensor::{Result, Tensor};

use super::{
    Operands,
    number::activate,
    rows::{self, dot},
};
use crate::{Conv, Epilogue, IntegerMatMul, LowRank, Projection, ValueId};

/// `sums` are rows of `outputs` values.
fn finish(operands: &Operands, sums: Vec<f64>, epilogue: &Epilogue) -> Result<Vec<f32>> {
    let addends = epilogue.bias.iter().chain(&epilogue.residual).map(|&id| operands.slice::<f32>(id));
    let addends: Vec<_> = addends.collect::<Result<_>>()?;
    let result = |(index, sum): (usize, f64)| {
        let sum = sum + addends.iter().map(|addend| f64::from(addend[index % addend.len()])).sum::<f64>();
        epilogue.activation.map_or(sum, |activation| activate(activation, sum)) as f32
    };
    Ok(sums.into_iter().enumerate().map(result).collect())
}

/// The bias of `epilogue` gives way to that of `projection`.
pub(super) fn project(
    operands: &Operands,
    input: ValueId,
    projection: &Projection,
    epilogue: Epilogue,
) -> Result<Vec<f32>> {
    let sums = rows::project(operands.slice(input)?, operands.slice(projection.weight)?, operands.graph.width(input));
    finish(operands, sums, &Epilogue { bias: projection.bias, ..epilogue })
}

pub(super) fn low_rank(operands: &Operands, op: &LowRank) -> Result<Vec<f32>> {
    let (inputs, outputs) = (operands.graph.width(op.input), operands.graph.width(op.base));
    let mut result = operands.slice::<f32>(op.base)?.to_vec();
    let tokens = operands.slice::<f32>(op.input)?.chunks(inputs).zip(operands.slice::<i32>(op.slots)?);
    for ((input, &slot), row) in tokens.zip(result.chunks_mut(outputs)) {
        let Some(update) = op.updates.iter().find(|update| update.slot == slot) else { continue };
        let narrow = rows::project(input, operands.slice(update.down)?, inputs);
        for (value, up) in row.iter_mut().zip(operands.slice::<f32>(update.up)?.chunks(narrow.len())) {
            let sum: f64 = narrow.iter().zip(up).map(|(narrow, &up)| narrow * f64::from(up)).sum();
            *value = (f64::from(*value) + f64::from(update.scale) * sum) as f32;
        }
    }
    Ok(result)
}

pub(super) fn conv(operands: &Operands, op: &Conv, shape: &[usize]) -> Result<Vec<f32>> {
    let (input, weight) = (operands.slice::<f32>(op.input)?, operands.slice::<f32>(op.weight)?);
    let sizes = operands.view(op.input)?.shape();
    let (channels, outputs) = (sizes[sizes.len() - 1], shape[shape.len() - 1]);
    let (depth, filter_len) = (channels / op.groups, weight.len() / outputs);
    let places: usize = op.windows.iter().map(|window| window.places).product();
    let positions: usize = sizes[1..sizes.len() - 1].iter().product();

    // The position that a tap reads, with both counted over all axes.
    let source = |mut place: usize, mut tap: usize| {
        let (mut position, mut stride) = (0, 1);
        for (window, &length) in op.windows.iter().zip(&sizes[1..]).rev() {
            position += window.source(place % window.places, tap % window.size, length)? * stride;
            (place, tap, stride) = (place / window.places, tap / window.size, stride * length);
        }
        Some(position)
    };
    let mut sums = Vec::new();
    for place in 0..shape[0] * places {
        let sources: Vec<_> = (0..filter_len / depth).map(|tap| source(place % places, tap)).collect();
        for (output, filter) in weight.chunks(filter_len).enumerate() {
            let first = place / places * positions * channels + output / (outputs / op.groups) * depth;
            let term =
                |(tap, source): (&[f32], &Option<usize>)| Some(dot(tap, &input[first + (*source)? * channels..]));
            sums.push(filter.chunks(depth).zip(&sources).filter_map(term).sum());
        }
    }
    finish(operands, sums, &op.epilogue)
}

pub(super) fn integer_matmul(operands: &Operands, op: &IntegerMatMul, shape: &[usize]) -> Result<Tensor> {
    let (input, input_zero) = (operands.slice::<u8>(op.input)?, operands.slice::<u8>(op.input_zero)?[0]);
    let (weight, zeros) = (operands.slice::<i8>(op.weight)?, operands.slice::<i8>(op.weight_zero)?);
    let (width, mut sums) = (operands.graph.width(op.input), Vec::new());
    for token in input.chunks(width) {
        for (row, &zero) in weight.chunks(width).zip(zeros) {
            let term = |(&x, &w): (&u8, &i8)| (i32::from(x) - i32::from(input_zero)) * (i32::from(w) - i32::from(zero));
            sums.push(token.iter().zip(row).map(term).fold(0, i32::wrapping_add));
        }
    }
    let Some((scales, epilogue)) = &op.scaled else { return Tensor::from_vec(sums, shape) };
    let scaled = sums.iter().zip(operands.slice::<f32>(*scales)?.iter().cycle());
    let sums = scaled.map(|(&sum, &scale)| f64::from(sum) * f64::from(scale)).collect();
    Tensor::from_vec(finish(operands, sums, epilogue)?, shape)
}
