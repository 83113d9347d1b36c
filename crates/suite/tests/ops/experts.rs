use hotshoe_graph::{Activation, Experts, Gating, Op, Projection, Route};
use hotshoe_runtime::Settings;
use hotshoe_tensor::{DType, Tensor};

use crate::{
    devices,
    harness::{Case, Draft, Random, bits, matrix, vector},
    matmul::random_weight,
};

#[derive(Clone, Copy, Debug)]
struct Mixture {
    count: usize,
    top: usize,
    width: usize,
    hidden: usize,
    /// Of the gate, the up and the down projection.
    dtypes: [DType; 3],
    /// With biases, scales, a residual and the clamped gate, and with weights that are not normalized.
    is_ornate: bool,
}

const MIXTURES: [Mixture; 4] = [
    Mixture { count: 1, top: 1, width: 5, hidden: 3, dtypes: [DType::F32; 3], is_ornate: false },
    Mixture { count: 5, top: 2, width: 40, hidden: 21, dtypes: [DType::BF16; 3], is_ornate: true },
    Mixture { count: 70, top: 8, width: 64, hidden: 32, dtypes: [DType::MXFP4; 3], is_ornate: true },
    Mixture {
        count: 3,
        top: 3,
        width: 256,
        hidden: 96,
        dtypes: [DType::Q4K, DType::Q6K, DType::Q8_0],
        is_ornate: false,
    },
];

impl Mixture {
    fn case(self, random: &mut Random) -> Case {
        let (Self { count, top, width, hidden, dtypes, is_ornate }, mut draft) = (self, Draft::new());
        let (input, logits) = (draft.matrix(width), draft.matrix(count));
        let scales = is_ornate.then(|| draft.weight(vector(&random.floats(count, 2.0))));
        let [gate, up, projection] = [0, 1, 2].map(|side| {
            let shape = if side < 2 { [count * hidden, width] } else { [count * width, hidden] };
            let bias = is_ornate.then(|| draft.weight(vector(&random.floats(shape[0], 0.5))));
            Projection { weight: draft.weight(random_weight(dtypes[side], shape, random)), bias }
        });
        let gating =
            if is_ornate { Gating::Clamped { slope: 1.7, limit: 0.8 } } else { Gating::Plain(Activation::Silu) };
        let (builder, residual) = (&mut draft.builder, is_ornate.then_some(input));
        let [chosen, weights] =
            builder.push_many(Op::Route(Route { logits, top, normalizes: !is_ornate, scales })).unwrap();
        let experts = Experts { chosen, count };
        let input = builder.push(Op::RoutedGate { input, experts, gate, up, gating }).unwrap();
        let result = builder.push(Op::RoutedMatMul { input, experts, projection, weights, residual }).unwrap();
        draft.finish(&[result])
    }

    /// The logits are coarse, so that many tie.
    fn values(self, tokens: usize, random: &mut Random) -> [Vec<f32>; 2] {
        [
            random.floats(tokens * self.width, 1.0),
            (0..tokens * self.count).map(|_| random.below(9) as f32 / 2.0).collect(),
        ]
    }

    fn inputs(self, [input, logits]: &[Vec<f32>; 2], first: usize, count: usize) -> [Tensor; 2] {
        [(input, self.width), (logits, self.count)]
            .map(|(all, width)| matrix(&all[first * width..][..count * width], width))
    }
}

#[test]
fn a_mixture_matches_for_few_tokens_and_many() {
    let (random, settings) = (&mut Random(1), Settings::default().quantize_activations(false).threads(2));
    for mixture in MIXTURES {
        let case = mixture.case(random);
        for tokens in [1, 3, 140] {
            let inputs = mixture.inputs(&mixture.values(tokens, random), 0, tokens);
            case.check(&settings, &inputs, tokens, 2e-5, &format!("{tokens} tokens of {mixture:?}"));
            case.check(&Settings::default(), &inputs, tokens, 4e-2, &format!("{tokens} rounded tokens of {mixture:?}"));
        }
    }
}

#[test]
fn a_token_has_the_same_bits_whatever_shares_its_experts() {
    let random = &mut Random(2);
    for (mixture, cpu) in
        MIXTURES.into_iter().flat_map(|mixture| devices::cpus().into_iter().map(move |cpu| (mixture, cpu)))
    {
        let (case, values) = (mixture.case(random), mixture.values(140, random));
        let [alone, others @ ..] = [(1, 1), (7, 2), (140, 5)].map(|(chunk, threads)| {
            let mut runner = case.on(&cpu, &Settings::default().threads(threads));
            let run = |first| runner.run(&mixture.inputs(&values, first, chunk), chunk).unwrap();
            bits(&Vec::from_iter((0..140).step_by(chunk).flat_map(run)))
        });
        assert!(others.iter().all(|other| *other == alone), "{mixture:?} on {}", cpu.isa());
    }
}

#[test]
fn a_nan_among_the_logits_spoils_its_token_and_no_other() {
    let (mixture, random) = (MIXTURES[1], &mut Random(3));
    let (case, mut values) = (mixture.case(random), mixture.values(3, random));
    values[1][mixture.count + 4] = f32::NAN;
    for (name, backend) in devices::all() {
        let found = case.on(&*backend, &Settings::default()).run(&mixture.inputs(&values, 0, 3), 3).unwrap();
        let spoilt = found.chunks(mixture.width).map(|row| row.iter().filter(|x| x.is_nan()).count());
        assert_eq!(Vec::from_iter(spoilt), [0, mixture.width, 0], "on {name}");
    }
}
