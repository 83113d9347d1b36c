use hotshoe_graph::{Builder, Dim, Draw, Draws, Op, Sample};
use hotshoe_runtime::{Backend, Call, ReferenceBackend, Settings};
use hotshoe_tensor::{DType, TensorView, TensorViewMut};

use crate::{
    devices,
    harness::{Case, Random},
};

const GREEDY: Draw =
    Draw { temperature: 0.0, top_p: 1.0, min_p: 0.0, fraction: 0.0, candidates: usize::MAX >> 33, top_k: 0 };
const BANNED: [f32; 3] = [0.0, 1.0, f32::NEG_INFINITY];

fn choose(backend: &dyn Backend, logits: &[f32], vocabulary: usize, draws: &Draws) -> Vec<i32> {
    let mut builder = Builder::new("");
    let rows = builder.symbol("rows");
    let input = builder.input("logits", DType::F32, &[rows, Dim::Fixed(vocabulary)]);
    let ty = builder.graph().value(input).ty.clone();
    let same = builder.push(Op::Reshape { input, ty }).unwrap();
    let graph = builder.finish(&[("logits", same)]).unwrap().with_sampler().unwrap();
    let mut runner = Case::of(graph).on(backend, &Settings::default());

    let shape = [logits.len() / vocabulary, vocabulary];
    let mut chosen = vec![0; shape[0]];
    let outputs = &mut [TensorViewMut::new(&mut chosen, &shape[..1]).unwrap()];
    let run = |inputs: &[TensorView]| {
        runner.program.run(Call { inputs, outputs, state: &mut *runner.state, checkpoint: &|| Ok(()) })
    };
    draws.with_inputs(&[TensorView::new(logits, &shape).unwrap()], run).unwrap();
    chosen
}

#[test]
fn each_filter_keeps_the_tokens_that_it_should() {
    // The probabilities are 0.1, 0.4, 0.2, 0.05 and 0.25.
    let logits = [0.1f32, 0.4, 0.2, 0.05, 0.25].map(f32::ln);
    let random = Draw { temperature: 1.0, ..GREEDY };
    let cases: [(Draw, &[_], [i32; 4]); 9] = [
        (GREEDY, &[], [1; 4]),
        (random, &[], [0, 1, 2, 4]),
        (Draw { top_k: 2, ..random }, &[], [1, 1, 4, 4]),
        (Draw { top_p: 0.7, ..random }, &[], [1, 1, 2, 4]),
        (Draw { min_p: 0.6, ..random }, &[], [1, 1, 4, 4]),
        (Draw { candidates: 3, ..random }, &[], [0, 1, 1, 2]),
        (GREEDY, &[(1, [0.0, 2.0, 0.0])], [4; 4]),
        (GREEDY, &[(3, [5.0, 2.0, -1.0])], [3; 4]),
        (Draw { candidates: 2, ..random }, &[(0, BANNED), (1, BANNED), (4, BANNED)], [Sample::NONE_LEFT; 4]),
    ];
    let mut draws = Draws::default();
    for (draw, changes, _) in cases {
        [0.0, 0.3, 0.65, 1.0]
            .into_iter()
            .for_each(|fraction| draws.push(Draw { fraction, ..draw }, changes.iter().copied()));
    }
    let (expected, rows): (Vec<_>, _) =
        (cases.iter().flat_map(|case| case.2).collect(), logits.repeat(4 * cases.len()));
    assert_eq!(choose(&ReferenceBackend, &rows, 5, &draws), expected);
    for (name, backend) in devices::all() {
        assert_eq!(choose(&*backend, &rows, 5, &draws), expected, "{name}");
    }
}

#[test]
fn random_draws_match_with_ties_changes_and_spoilt_logits() {
    let random = &mut Random(1);
    for (vocabulary, rows) in [(1, 4), (1031, 80), (70_001, 6)] {
        let (mut logits, mut draws) = (random.floats(rows * vocabulary, 14.0), Draws::default());
        for (row, own) in logits.chunks_mut(vocabulary).enumerate() {
            match row % 10 {
                1 | 2 => own.iter_mut().for_each(|logit| *logit = logit.round() - 13.0),
                7 => (0..2).for_each(|index| own[random.below(vocabulary)] = [f32::NAN, f32::INFINITY][index]),
                _ => {}
            }
            let mut pick = |choices: &[f32]| choices[random.below(choices.len())];
            let (temperature, top_p, min_p) =
                (pick(&[0.0, 0.3, 1.0, 1.7]), pick(&[1.0, 0.93, 0.21]), pick(&[0.0, 0.0, 0.07]));
            let (top_k, candidates) =
                (pick(&[0.0, 0.0, 1.0, 40.0, 1000.0]) as usize, vocabulary - row % 3 % vocabulary);
            let draw = Draw { temperature, top_p, min_p, fraction: random.floats(1, 0.5)[0] + 0.5, candidates, top_k };
            let change = |id| (id, [[0.5, 1.3, -0.25], [0.0, 0.8, 0.0], BANNED][id as usize / 3 % 3]);
            draws.push(draw, (0..vocabulary as u32).step_by(3).take(row * 9).map(change));
        }
        let expected = choose(&ReferenceBackend, &logits, vocabulary, &draws);
        for (name, backend) in devices::all() {
            assert_eq!(choose(&*backend, &logits, vocabulary, &draws), expected, "{vocabulary} on {name}");
        }
    }
}
