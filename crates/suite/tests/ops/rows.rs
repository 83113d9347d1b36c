use hotshoe_graph::{Op, RopePairing};
use hotshoe_runtime::Settings;

use crate::harness::{Draft, Random, matrix, vector};

#[test]
fn rms_norm_matches_for_rows_and_heads() {
    let random = &mut Random(1);
    for (tokens, run, runs) in [(1, 1, 1), (3, 15, 1), (2, 16, 3), (40, 583, 1), (5, 40, 4)] {
        for magnitude in [0.0, 1e-20, 1.0, 1e15] {
            let mut draft = Draft::new();
            let (input, scale) = (draft.matrix(run * runs), draft.weight(vector(&random.floats(run, 2.0))));
            let result = draft.builder.push(Op::RmsNorm { input, scale, epsilon: 1e-5 }).unwrap();
            let input = [matrix(&random.floats(tokens * run * runs, magnitude), run * runs)];
            draft.finish(&[result]).check(&Settings::default(), &input, tokens, 1e-6, &format!("{run} at {magnitude}"));
        }
    }
}

#[test]
fn rope_matches_for_both_pairings_and_far_positions() {
    let random = &mut Random(2);
    for pairing in [RopePairing::Halves, RopePairing::Adjacent] {
        for (heads, head_dim, pairs) in [(1, 2, 1), (3, 64, 32), (2, 42, 21), (2, 80, 17)] {
            let mut draft = Draft::new();
            let (input, positions) = (draft.matrix(heads * head_dim), draft.per_token());
            let frequencies = draft.builder.constant((0..pairs).map(|pair| 0.7f32.powi(pair)).collect()).unwrap();
            let table =
                draft.builder.push(Op::RopeTable { positions, frequencies, amplitude: 1.2, other: None }).unwrap();
            let result = draft.builder.push(Op::Rope { input, table, head_dim, pairing }).unwrap();
            let inputs =
                [matrix(&random.floats(4 * heads * head_dim, 5.0), heads * head_dim), vector(&[0, 1, 777, 1_000_003])];
            draft.finish(&[result]).check(&Settings::default(), &inputs, 4, 1e-6, &format!("{pairing:?} {head_dim}"));
        }
    }
}

#[test]
fn gathered_rows_are_exact() {
    let mut draft = Draft::new();
    let (input, rows) = (draft.matrix(7), draft.indices());
    let result = draft.builder.push(Op::GatherRows { input, rows }).unwrap();
    let (case, input) = (draft.finish(&[result]), matrix(&Random(3).floats(5 * 7, 1.0), 7));
    for rows in [&[][..], &[4], &[2, 2, 0, 4, 1, 3]] {
        case.check(&Settings::default(), &[input.clone(), vector::<i32>(rows)], rows.len(), 0.0, "gather");
    }
}

#[test]
fn a_switch_gives_a_token_the_other_rope() {
    let mut draft = Draft::new();
    let (positions, switches) = (draft.per_token(), draft.per_token());
    let [frequencies, other] = [[1.0, 0.3], [0.5, 0.01]].map(|values| draft.builder.constant(values.into()).unwrap());
    let op = Op::RopeTable { positions, frequencies, amplitude: 1.0, other: Some([switches, other]) };
    let table = draft.builder.push(op).unwrap();
    draft.finish(&[table]).check(&Settings::default(), &[vector(&[7, 7, 900]), vector(&[0, 1, 1])], 3, 1e-6, "rope");
}
