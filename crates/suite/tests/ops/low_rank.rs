use hotshoe_graph::{Activation, LowRank, Op, Projection, Update};
use hotshoe_runtime::Settings;
use hotshoe_tensor::DType::{self, *};

use crate::{
    devices,
    harness::{Case, Draft, Random, bits, matrix, vector},
    matmul::random_weight,
};

const TOLERANCE: f32 = 5e-6;
/// The slot, the rank and the type of each update. Slot 2 has none.
const UPDATES: [(i32, usize, DType); 4] = [(0, 1, F32), (1, 16, BF16), (3, 7, F16), (4, 41, F32)];

pub fn low_rank(inputs: usize, outputs: usize, random: &mut Random) -> Case {
    let mut draft = Draft::new();
    let (input, base, slots) = (draft.matrix(inputs), draft.matrix(outputs), draft.per_token());
    let updates = UPDATES.map(|(slot, rank, dtype)| {
        let [down, up] =
            [[rank, inputs], [outputs, rank]].map(|shape| draft.weight(random_weight(dtype, shape, random)));
        Update { slot, down, up, scale: 3.0 / rank as f32 }
    });
    let result = draft.builder.push(Op::LowRank(LowRank { input, base, slots, updates: updates.into() })).unwrap();
    draft.finish(&[result])
}

/// Lone tokens of every slot and of none, then runs that are longer than a thread takes at once.
fn mixed_slots() -> Vec<i32> {
    [&[3, -1, 0, 2, 4, 1, 5, 3][..], &[4; 53], &[-1; 30], &[1; 7]].concat()
}

#[test]
fn low_rank_matches_for_any_mix_of_slots() {
    let random = &mut Random(1);
    for (inputs, outputs) in [(1, 1), (64, 48), (333, 21)] {
        let case = low_rank(inputs, outputs, random);
        for slots in [&[][..], &[4], &[-1, -1], &mixed_slots()] {
            let [input, base] = [inputs, outputs].map(|width| matrix(&random.floats(slots.len() * width, 1.0), width));
            let label = format!("{} tokens, {inputs} to {outputs}", slots.len());
            case.check(&Settings::default(), &[input, base, vector(slots)], slots.len(), TOLERANCE, &label);
        }
    }
}

#[test]
fn low_rank_gives_a_token_the_same_bits_in_any_company() {
    let (random, slots, inputs, outputs) = (&mut Random(2), mixed_slots(), 2100, 1900);
    let case = low_rank(inputs, outputs, random);
    let [input, mut base] = [inputs, outputs].map(|width| random.floats(slots.len() * width, 1.0));
    // Adding a zero would lose this sign.
    base[outputs] = -0.0;
    for cpu in devices::cpus() {
        let run = |threads: usize, chunk: usize| {
            let mut runner = case.on(&cpu, &Settings::default().threads(threads));
            let chunks = input.chunks(chunk * inputs).zip(base.chunks(chunk * outputs)).zip(slots.chunks(chunk));
            let results = chunks.flat_map(|((input, base), slots)| {
                runner.run(&[matrix(input, inputs), matrix(base, outputs), vector(slots)], slots.len()).unwrap()
            });
            bits(&results.collect::<Vec<_>>())
        };
        let alone = run(1, 1);
        assert_eq!(alone[outputs..2 * outputs], bits(&base[outputs..2 * outputs]), "{}", cpu.isa());
        for (threads, chunk) in [(3, 1), (2, 5), (1, slots.len()), (3, slots.len()), (16, slots.len())] {
            assert!(run(threads, chunk) == alone, "{}: {threads} threads, chunks of {chunk}", cpu.isa());
        }
    }
}

#[test]
fn gate_matches_and_has_the_bits_of_a_gated_product() {
    let random = &mut Random(3);
    for (activation, dtype) in [(Activation::Silu, Q4_0), (Activation::GeluTanh, F32)] {
        let mut draft = Draft::new();
        let input = draft.matrix(64);
        let [gate, up] = [(); 2].map(|()| Projection {
            weight: draft.weight(random_weight(dtype, [45, 64], random)),
            bias: Some(draft.weight(vector(&random.floats(45, 1.0)))),
        });
        let fused = draft.builder.push(Op::GatedMatMul { input, gate, up, activation }).unwrap();
        let both = Op::MatMul { input, projections: vec![gate, up], residual: None, activation: None };
        let [gate, up] = draft.builder.push_many(both).unwrap();
        let apart = draft.builder.push(Op::Gate { gate, up, activation }).unwrap();
        let case = draft.finish(&[fused, apart]);
        for tokens in [1, 13] {
            let input = [matrix(&random.floats(tokens * 64, 1.0), 64)];
            case.check(&Settings::default().quantize_activations(false), &input, tokens, TOLERANCE, "gate");
            for cpu in devices::cpus() {
                let found = bits(&case.on(&cpu, &Settings::default()).run(&input, tokens).unwrap());
                assert_eq!(found[..tokens * 45], found[tokens * 45..], "{activation:?} on {}", cpu.isa());
            }
        }
    }
}
