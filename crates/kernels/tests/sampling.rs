//! The passes over a vocabulary against plain loops, on every instruction set.

use hotshoe_kernels::{Isa, sampling};

const BANNED: f32 = f32::NEG_INFINITY;

/// Scattered over `-12..=0` with ties and bans, in lengths around the size of a block.
fn rows() -> impl Iterator<Item = Vec<f32>> {
    let logit = |id: usize| if id % 11 == 5 { BANNED } else { (id * id * 7919 % 601) as f32 / -50.0 };
    [1, 15, 63, 64, 65, 128, 3001].into_iter().map(move |length| (0..length).rev().map(logit).collect())
}

fn cases() -> impl Iterator<Item = (Isa, Vec<f32>)> {
    Isa::available().into_iter().flat_map(|isa| rows().map(move |row| (isa, row)))
}

#[test]
fn ranks_are_those_of_the_sorted_row() {
    for (isa, row) in cases() {
        let mut sorted = row.clone();
        sorted.sort_by(|a, b| b.total_cmp(a));
        assert_eq!(sampling::max(isa, &row), sorted[0]);
        for k in [1, 2, 40, 700].into_iter().filter(|&k| k < row.len()).chain([row.len()]) {
            assert_eq!(sampling::kth_largest(isa, &row, k, &mut Vec::new()), sorted[k - 1], "{k} on {}", isa.name());
        }
    }
}

#[test]
fn selection_gives_the_indices_in_order() {
    for (isa, mut row) in cases() {
        for range in [-3.0..=0.0, -9.0..=-2.0, BANNED..=BANNED, 1.0..=2.0] {
            let expected = Vec::from_iter((0..row.len() as u32).filter(|&id| range.contains(&row[id as usize])));
            for limit in [0, 3, expected.len()] {
                let mut found = vec![7];
                assert_eq!(sampling::select(isa, &row, range.clone(), limit, &mut found), expected.len() <= limit);
                assert_eq!(found, expected[..limit.min(expected.len())], "{range:?} on {}", isa.name());
            }
        }
        assert_eq!(sampling::find(isa, &row, f32::INFINITY), None);
        let middle = row.len() / 2;
        row[middle] = f32::NAN;
        assert_eq!(sampling::find(isa, &row, f32::INFINITY), Some(middle));
    }
}

#[test]
fn weights_have_the_precision_of_float32() {
    let logits = Vec::from_iter((0..=80_000).map(|step| step as f32 / -1000.0));
    for isa in Isa::available() {
        let mut weights = logits.clone();
        sampling::weigh(isa, &mut weights, 0.0, 1.0);
        for (&logit, weight) in logits.iter().zip(weights) {
            let error = f64::from(weight) / f64::from(logit).exp() - 1.0;
            assert!(error.abs() < 2.0 * f64::from(f32::EPSILON), "exp({logit}) is off by {error} on {}", isa.name());
        }
        let mut edges = [0.0, -80.1, -1e30, BANNED];
        assert_eq!((sampling::weigh(isa, &mut edges, 0.0, 1.0), edges), (1.0, [1.0, 0.0, 0.0, 0.0]));
    }
}

#[test]
fn masses_are_right_and_have_the_same_bits_on_every_instruction_set() {
    const FLOOR: f32 = 0.01;
    for row in rows() {
        let results = Vec::from_iter(Isa::available().into_iter().map(|isa| {
            let mut weights = row.clone();
            let total = sampling::weigh(isa, &mut weights, 0.0, 0.7);
            let found = sampling::mass(isa, &weights, FLOOR);
            let mut mass = 0.0;
            for (id, &weight) in weights.iter().enumerate().filter(|&(_, &weight)| weight >= FLOOR) {
                assert_eq!(sampling::pick(isa, &weights, FLOOR, mass + f64::from(weight) / 2.0), id);
                mass += f64::from(weight);
            }
            assert!((found / mass - 1.0).abs() < 1e-6);
            assert!((total / row.iter().map(|&logit| (f64::from(logit) / 0.7).exp()).sum::<f64>() - 1.0).abs() < 1e-6);
            (weights, total, found)
        }));
        assert!(results.iter().all(|result| *result == results[0]), "{} logits", row.len());
    }
}
