//! Determinants. Their pivots depend on the data, so they run on the host.

use hotshoe_tensor::{Result, Tensor, bail};

use super::Operator;
use crate::run::{Host, elements, tensor_of};

pub(super) const OPERATORS: &[Operator] = &[Operator::host("Det", determinants)];

fn determinants(host: &mut Host) -> Result<Vec<Tensor>> {
    let x = host.input(0)?;
    let (batch, side) = match x.shape() {
        [batch @ .., rows, columns] if rows == columns && *rows > 0 => (batch, *rows),
        shape => bail!(InvalidArgument, "the input has shape {shape:?}, but must hold square matrices with elements"),
    };
    let mut values = elements::<f64>(&x)?;
    let results = values.chunks_exact_mut(side * side).map(|matrix| eliminate(host, matrix.chunks_mut(side).collect()));
    Ok(vec![tensor_of(x.dtype(), batch, &results.collect::<Result<Vec<_>>>()?)?])
}

/// Gaussian elimination with partial pivoting. Gives the determinant.
fn eliminate(host: &Host, mut rows: Vec<&mut [f64]>) -> Result<f64> {
    let mut determinant = 1.0;
    for column in 0..rows.len() {
        host.checkpoint()?;
        let best = (column..rows.len()).max_by(|&a, &b| rows[a][column].abs().total_cmp(&rows[b][column].abs()));
        if let Some(best) = best.filter(|&best| best != column) {
            rows.swap(best, column);
            determinant = -determinant;
        }
        let (done, below) = rows.split_at_mut(column + 1);
        let pivot = &done[column][column..];
        determinant *= pivot[0];
        for row in below.iter_mut().filter(|_| pivot[0] != 0.0) {
            let factor = row[column] / pivot[0];
            row[column..].iter_mut().zip(pivot).for_each(|(element, above)| *element -= factor * above);
        }
    }
    Ok(determinant)
}
