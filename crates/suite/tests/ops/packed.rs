//! The attention of encoders, and that of decoders to what an encoder has stored.

use std::iter::repeat_n;

use hotshoe_graph::{Dim, KvLayer, Op, PackedAttention, PagedAttention, Pool, Store};
use hotshoe_runtime::{KvCacheType, ReferenceBackend, Settings};
use hotshoe_tensor::{DType, ErrorKind, Tensor};

use crate::{
    devices,
    harness::{Case, Draft, Random, bits, matrix, vector},
};

/// KV heads, query heads for each, and their width.
type Heads = [usize; 3];

fn case([kv_heads, group, head_dim]: Heads, reach: [Option<usize>; 2], radius: Option<usize>) -> Case {
    let mut draft = Draft::new();
    let [query, key, value] = [group, 1, 1].map(|count| draft.matrix(count * kv_heads * head_dim));
    let table = |columns: usize| matrix(&Random(3).floats(kv_heads * group * columns, 4.0), columns);
    let (spans, bias) = (draft.states(), radius.map(|radius| draft.weight(table(2 * radius + 1))));
    let scale = (head_dim as f32).powf(-0.5);
    let op = PackedAttention { query, entries: [key, value], spans, head_dim, scale, reach, bias };
    let result = draft.builder.push(Op::PackedAttention(op)).unwrap();
    draft.finish(&[result])
}

fn spans(edges: Vec<[i32; 2]>) -> Tensor {
    Tensor::from_vec(edges.concat(), &[edges.len(), 2]).unwrap()
}

/// The values of a sequence depend only on its length.
fn arguments([kv_heads, group, head_dim]: Heads, lengths: &[usize]) -> Vec<Tensor> {
    let data = [(group, 1), (1, 2), (1, 3)].map(|(count, seed)| {
        let width = count * kv_heads * head_dim;
        let rows = lengths.iter().flat_map(|&length| Random(seed + 4 * length as u64).floats(length * width, 2.0));
        matrix(&Vec::from_iter(rows), width)
    });
    let mut edges = Vec::new();
    for &length in lengths {
        edges.extend(repeat_n([edges.len() as i32, (edges.len() + length) as i32], length));
    }
    data.into_iter().chain([spans(edges)]).collect()
}

#[test]
fn sequences_match_for_every_reach_and_bias() {
    let cases: [(Heads, _, _, &[usize]); 6] = [
        ([1, 1, 1], [None, None], None, &[1, 2, 1]),
        ([3, 1, 32], [None, None], Some(5), &[7, 40, 1, 17]),
        ([2, 1, 64], [None, None], Some(128), &[300, 3]),
        ([2, 3, 22], [None, Some(0)], Some(0), &[19, 70]),
        ([1, 2, 16], [Some(9), Some(9)], None, &[5, 530]),
        ([1, 1, 80], [Some(0), Some(260)], Some(20), &[290]),
    ];
    for (heads, reach, radius, lengths) in cases {
        let (inputs, label) = (arguments(heads, lengths), format!("{heads:?} {reach:?} {radius:?}"));
        case(heads, reach, radius).check(&Settings::default().threads(2), &inputs, lengths.iter().sum(), 1e-5, &label);
    }
}

#[test]
fn a_sequence_has_the_same_bits_in_any_company() {
    let (heads, width) = ([2, 2, 24], 96);
    let case = case(heads, [Some(100), None], Some(30));
    for backend in devices::cpus() {
        let run = |threads, lengths: &[usize]| {
            let mut runner = case.on(&backend, &Settings::default().threads(threads));
            bits(&runner.run(&arguments(heads, lengths), lengths.iter().sum()).unwrap())
        };
        assert_eq!(run(1, &[270]), run(3, &[13, 270, 5])[13 * width..283 * width]);
    }
}

#[test]
fn a_span_that_is_not_its_tokens_sequence_is_refused() {
    let case = case([1, 1, 4], [None, Some(0)], None);
    for wrong in [[0, 3], [-1, 2], [1, 1], [0, 1]] {
        let mut inputs = arguments([1, 1, 4], &[2]);
        inputs[3] = spans(vec![[0, 2], wrong]);
        let runners = devices::all().into_iter().map(|(_, backend)| case.on(&*backend, &Settings::default()));
        for mut runner in runners.chain([case.on(&ReferenceBackend, &Settings::default())]) {
            assert_eq!(runner.run(&inputs, 2).unwrap_err().kind(), ErrorKind::InvalidArgument, "{wrong:?}");
        }
    }
}

/// Five tokens see a source of 300 positions, and then two more see one of 9 and one of 300. The bias counts from there.
#[test]
fn tokens_at_one_position_attend_to_what_was_only_stored() {
    let (mut draft, random, width) = (Draft::new(), &mut Random(5), 2 * 24);
    let state = draft.builder.kv_layer(KvLayer { kv_heads: 2, head_dim: 24, pool: Pool::Full });
    let stored = draft.builder.symbol("stored");
    let entries = [(); 2].map(|()| draft.builder.input("entries", DType::F32, &[stored, Dim::Fixed(width)]));
    let [positions, page_starts] = [(); 2].map(|()| draft.builder.input("places", DType::I32, &[stored]));
    let page_table = draft.indices();
    draft.builder.push_many::<0>(Op::Store(Store { entries, positions, page_starts, page_table, state })).unwrap();
    let (query, positions, page_starts) = (draft.matrix(width), draft.per_token(), draft.per_token());
    let (scale, (entries, window, cap, sinks, bias)) = (0.2, Default::default());
    let plain =
        PagedAttention { query, entries, positions, page_starts, page_table, state, scale, window, cap, sinks, bias };
    let biased = PagedAttention { bias: Some(draft.weight(matrix(&random.floats(2 * 41, 4.0), 41))), ..plain };
    let results = [plain, biased].map(|op| draft.builder.push(Op::PagedAttention(op)).unwrap());

    let inputs = [
        matrix(&random.floats(309 * width, 2.0), width),
        matrix(&random.floats(309 * width, 2.0), width),
        vector(&Vec::from_iter((0..300i32).chain(0..9))),
        vector(&Vec::from_iter(repeat_n(0i32, 300).chain([10; 9]))),
        vector(&Vec::from_iter((0..11i32).map(|page| page * 7 % 11))),
        matrix(&random.floats(7 * width, 2.0), width),
        vector(&[299, 299, 299, 299, 299, 8, 299]),
        vector(&[0, 0, 0, 0, 0, 10, 0]),
    ];
    let case = draft.finish(&results);
    for &kv_cache in KvCacheType::ALL {
        case.check(&Settings::default().kv_cache(kv_cache).threads(2), &inputs, 7, 1e-5, &kv_cache.to_string());
    }
}
