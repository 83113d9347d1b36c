use std::ops::Range;

use hotshoe_graph::{CausalConv, DeltaRule, Op, RecurrentLayer, StateRun};
use hotshoe_runtime::{ReferenceBackend, Settings};
use hotshoe_tensor::{ErrorKind, Result, Tensor};

use crate::{
    devices,
    harness::{Case, Draft, Random, Runner, assert_close, bits, matrix, vector},
};

const LENGTH: usize = 40;

/// A convolution that feeds the delta rule, as in Qwen3.5.
#[derive(Clone, Copy, Debug)]
struct Layer {
    taps: usize,
    key_heads: usize,
    heads: usize,
    key_dim: usize,
    value_dim: usize,
    is_tiled: bool,
}

const LAYERS: [Layer; 4] = [
    Layer { taps: 1, key_heads: 1, heads: 1, key_dim: 1, value_dim: 1, is_tiled: false },
    Layer { taps: 3, key_heads: 2, heads: 6, key_dim: 21, value_dim: 50, is_tiled: false },
    Layer { taps: 4, key_heads: 2, heads: 4, key_dim: 16, value_dim: 8, is_tiled: true },
    Layer { taps: 4, key_heads: 1, heads: 1, key_dim: 128, value_dim: 128, is_tiled: false },
];

/// Some positions of a sequence, the slot that they start from, and the slots that get the states after some of them.
type Part<'a> = (&'a [Vec<f32>; 3], Range<usize>, i32, &'a [(usize, i32)]);

impl Layer {
    /// Of the input, the steps and the strengths.
    fn widths(self) -> [usize; 3] {
        [2 * self.key_heads * self.key_dim + self.heads * self.value_dim, self.heads, self.heads]
    }

    fn case(self, random: &mut Random) -> Case {
        let (Self { taps, key_heads, heads, key_dim, value_dim, is_tiled }, mut draft) = (self, Draft::new());
        let ([input, steps, strengths], states) = (self.widths().map(|width| draft.matrix(width)), draft.states());
        let channels = self.widths()[0];
        let state = draft.builder.recurrent_layer(RecurrentLayer::History { rows: taps - 1, channels });
        let taps = draft.weight(matrix(&random.floats(taps * channels, 1.0), channels));
        let input = draft.builder.push(Op::CausalConv(CausalConv { input, taps, states, state })).unwrap();
        let step_biases = draft.weight(vector(&random.floats(heads, 1.0)));
        let rates = draft.weight(vector(&Vec::from_iter(random.floats(heads, 0.3).iter().map(|rate| -rate.abs()))));
        let state = draft.builder.recurrent_layer(RecurrentLayer::Matrices { heads, key_dim, value_dim });
        let op = DeltaRule { input, steps, strengths, step_biases, rates, key_heads, is_tiled, states, state };
        let result = draft.builder.push(Op::DeltaRule(op)).unwrap();
        draft.finish(&[result])
    }

    fn sequence(self, random: &mut Random) -> [Vec<f32>; 3] {
        self.widths().map(|width| random.floats(LENGTH * width, 3.0))
    }

    fn run(self, runner: &mut Runner, parts: &[Part]) -> Result<Vec<f32>> {
        let (mut data, mut states): ([Vec<f32>; 3], Vec<i32>) = Default::default();
        for (sequence, positions, source, saved) in parts {
            for (index, width) in self.widths().into_iter().enumerate() {
                data[index].extend(&sequence[index][positions.start * width..positions.end * width]);
            }
            for position in positions.clone() {
                states.push(if position == positions.start { *source } else { StateRun::CARRIED });
                states.push(saved.iter().find(|saved| saved.0 == position).map_or(StateRun::UNSAVED, |saved| saved.1));
            }
        }
        let (tokens, matrices) =
            (states.len() / 2, data.iter().zip(self.widths()).map(|(data, width)| matrix(data, width)));
        runner.run(&Vec::from_iter(matrices.chain([Tensor::from_vec(states, &[tokens, 2])?])), tokens)
    }
}

/// The CPU must give the bits of one uncut call, too.
#[test]
fn a_sequence_goes_on_from_any_saved_state_beside_another() {
    let random = &mut Random(1);
    for layer in LAYERS {
        let (case, [one, other]) = (layer.case(random), [(); 2].map(|()| layer.sequence(random)));
        let whole = |runner: &mut Runner| {
            [&one, &other].map(|sequence| layer.run(runner, &[(sequence, 0..LENGTH, StateRun::FRESH, &[])]).unwrap())
        };
        let expected = whole(&mut case.on(&ReferenceBackend, &Settings::default()));
        let steps: [&[Part]; 4] = [
            &[(&one, 0..1, StateRun::FRESH, &[(0, 1)])],
            &[(&other, 0..20, StateRun::FRESH, &[(1, 0), (9, 2), (10, 3)]), (&one, 1..2, 1, &[(1, 15)])],
            &[(&one, 2..30, 15, &[(29, 1)]), (&other, 10..11, 2, &[(10, 4)]), (&other, 2..5, 0, &[])],
            &[(&other, 11..LENGTH, 4, &[]), (&one, 30..LENGTH, 1, &[]), (&other, 11..12, 3, &[(11, 0)])],
        ];
        for (name, backend) in devices::all() {
            let uncut = whole(&mut case.on(&*backend, &Settings::default().threads(1)));
            let runner = &mut case.on(&*backend, &Settings::default().threads(3));
            for parts in steps {
                let pick = |all: &[Vec<f32>; 2]| {
                    let width = all[0].len() / LENGTH;
                    let rows = |(sequence, rows, ..): &Part| {
                        all[usize::from(**sequence == other)][rows.start * width..rows.end * width].to_vec()
                    };
                    parts.iter().map(rows).collect::<Vec<_>>().concat()
                };
                let found = layer.run(runner, parts).unwrap();
                assert_close(&found, &pick(&expected), 1e-5, &format!("{layer:?} on {name}"));
                assert!(devices::is_gpu(&*backend) || bits(&found) == bits(&pick(&uncut)), "{layer:?} on {name}");
            }
        }
    }
}

#[test]
fn states_that_clash_or_do_not_exist_are_refused() {
    let (layer, random) = (LAYERS[2], &mut Random(2));
    let (case, sequence) = (layer.case(random), layer.sequence(random));
    let wrong: [(i32, &[(usize, i32)]); 5] =
        [(StateRun::CARRIED, &[]), (16, &[]), (0, &[(1, 16)]), (0, &[(1, 0)]), (0, &[(0, 1), (1, 1)])];
    for (name, backend) in devices::all() {
        let runner = &mut case.on(&*backend, &Settings::default());
        for (source, saved) in wrong {
            let error = layer.run(runner, &[(&sequence, 0..2, source, saved)]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{source} and {saved:?} on {name}: {error}");
        }
    }
}
