use std::{iter::repeat, ops::Range};

use hotshoe_cpu::CpuBackend;
use hotshoe_graph::{KvLayer, Op, PAGE_TOKENS, PagedAttention, Pool};
use hotshoe_runtime::{KvCacheType, ReferenceBackend, Settings};
use hotshoe_tensor::{ErrorKind, Tensor};

use crate::{
    devices,
    harness::{Case, Draft, Random, Runner, assert_close, bits, matrix, vector},
};

#[derive(Clone, Copy, Debug)]
struct Shape {
    kv_heads: usize,
    group: usize,
    head_dim: usize,
    window: Option<usize>,
}

impl Shape {
    const fn new(kv_heads: usize, group: usize, head_dim: usize, window: Option<usize>) -> Self {
        Self { kv_heads, group, head_dim, window }
    }

    /// Of the queries, keys and values.
    fn widths(self) -> [usize; 3] {
        [self.group, 1, 1].map(|heads| heads * self.kv_heads * self.head_dim)
    }

    fn case(self) -> Case {
        let mut draft = Draft::new();
        let [query, key, value] = self.widths().map(|width| draft.matrix(width));
        let (positions, page_starts, page_table) = (draft.per_token(), draft.per_token(), draft.indices());
        let state =
            draft.builder.kv_layer(KvLayer { kv_heads: self.kv_heads, head_dim: self.head_dim, pool: Pool::Full });
        let (scale, window) = (1.0 / (self.head_dim as f32).sqrt(), self.window);
        let (entries, cap, sinks) = (Some([key, value]), None, None);
        let op = PagedAttention {
            query,
            entries,
            positions,
            page_starts,
            page_table,
            state,
            scale,
            window,
            cap,
            sinks,
            bias: None,
        };
        let result = draft.builder.push(Op::PagedAttention(op)).unwrap();
        draft.finish(&[result])
    }
}

struct Sequence {
    shape: Shape,
    length: usize,
    /// Queries, keys and values.
    data: [Vec<f32>; 3],
    pages: Vec<i32>,
}

impl Sequence {
    /// Its pages are scattered, and apart from those of a sequence with another `lane`, which is 0 or 1.
    fn new(shape: Shape, length: usize, lane: usize, magnitudes: [f32; 3], random: &mut Random) -> Self {
        let data = [0, 1, 2].map(|index| random.floats(length * shape.widths()[index], magnitudes[index]));
        let pages = (0..length.div_ceil(PAGE_TOKENS)).map(|page| (page * 5 % 32 * 2 + lane) as i32).collect();
        Self { shape, length, data, pages }
    }

    /// The results of all positions, computed `chunk` at a time.
    fn run(&self, runner: &mut Runner, chunk: usize) -> Vec<f32> {
        let chunks = (0..self.length).step_by(chunk).map(|start| start..self.length.min(start + chunk));
        chunks.flat_map(|positions| runner.run(&step(&[(self, positions.clone())]), positions.len()).unwrap()).collect()
    }
}

fn step(parts: &[(&Sequence, Range<usize>)]) -> Vec<Tensor> {
    let widths = parts[0].0.shape.widths();
    let (mut data, mut indices): ([Vec<f32>; 3], [Vec<i32>; 3]) = Default::default();
    for (sequence, range) in parts {
        for (index, width) in widths.into_iter().enumerate() {
            data[index].extend(&sequence.data[index][range.start * width..range.end * width]);
        }
        let [positions, page_starts, page_table] = &mut indices;
        positions.extend(range.clone().map(|position| position as i32));
        page_starts.resize(positions.len(), page_table.len() as i32);
        page_table.extend(&sequence.pages);
    }
    data.iter()
        .zip(widths)
        .map(|(data, width)| matrix(data, width))
        .chain(indices.iter().map(|column| vector(column)))
        .collect()
}

fn backends_and_caches() -> impl Iterator<Item = (CpuBackend, KvCacheType)> {
    KvCacheType::ALL.iter().flat_map(|&kv_cache| devices::cpus().into_iter().zip(repeat(kv_cache)))
}

#[test]
fn attention_matches_for_every_shape_of_head_and_window() {
    let random = &mut Random(1);
    let cases = [
        (Shape::new(1, 1, 1, None), 5),
        (Shape::new(2, 1, 64, None), 70),
        (Shape::new(3, 2, 40, None), 35),
        (Shape::new(1, 7, 24, Some(1)), 20),
        (Shape::new(2, 3, 16, Some(21)), 300),
        (Shape::new(1, 1, 8, Some(270)), 560),
        (Shape::new(1, 4, 128, None), 18),
        (Shape::new(1, 53, 4, None), 3),
        (Shape::new(2, 1, 33, Some(40)), 50),
        (Shape::new(1, 5, 80, None), 34),
        (Shape::new(1, 2, 96, Some(17)), 49),
    ];
    for (shape, length) in cases {
        for &kv_cache in KvCacheType::ALL {
            let (case, settings) = (shape.case(), Settings::default().kv_cache(kv_cache).threads(2));
            let sequence = Sequence::new(shape, length, 0, [3.0, 3.0, 1.0], random);
            let expected = sequence.run(&mut case.on(&ReferenceBackend, &settings), length);
            for (name, backend) in devices::all() {
                // All but the last three at once, and then those.
                let found = sequence.run(&mut case.on(&*backend, &settings), length.max(6) - 3);
                assert_close(&found, &expected, 1e-5, &format!("{shape:?} {kv_cache} on {name}"));
            }
        }
    }
}

/// Two ops on one layer, of which the second stores nothing. The pages are a ring, and those that are past are -1.
#[test]
fn caps_sinks_and_shared_entries_match_in_a_pool_of_windows() {
    const CHUNK: usize = 50;
    let random = &mut Random(7);
    for shape in [Shape::new(2, 3, 24, Some(40)), Shape::new(1, 2, 512, Some(5)), Shape::new(1, 1, 8, Some(290))] {
        let (mut draft, Shape { kv_heads, group, head_dim, window }) = (Draft::new(), shape);
        let [query, key, value] = shape.widths().map(|width| draft.matrix(width));
        let (positions, page_starts, page_table) = (draft.per_token(), draft.per_token(), draft.indices());
        let state = draft.builder.kv_layer(KvLayer { kv_heads, head_dim, pool: Pool::Window });
        let (entries, scale, cap) = (Some([key, value]), 1.0 / (head_dim as f32).sqrt(), Some(2.0));
        let capped = PagedAttention {
            query,
            entries,
            positions,
            page_starts,
            page_table,
            state,
            scale,
            window,
            cap,
            sinks: None,
            bias: None,
        };
        let sinks = Some(draft.weight(vector(&random.floats(kv_heads * group, 6.0))));
        let both = [capped, PagedAttention { entries: None, cap: None, sinks, ..capped }];
        let results = both.map(|op| draft.builder.push(Op::PagedAttention(op)).unwrap());
        let (case, settings) = (draft.finish(&results), Settings::default().kv_cache(KvCacheType::Float32).threads(2));

        let (window, length) = (window.unwrap(), window.unwrap() + 3 * CHUNK + 1);
        let mut sequence = Sequence::new(shape, length, 0, [3.0, 3.0, 1.0], random);
        let mut run = |mut runner: Runner| {
            Vec::from_iter((0..length).step_by(CHUNK).flat_map(|start| {
                let (ring, first) =
                    ((window + CHUNK) / PAGE_TOKENS + 2, (start + 1).saturating_sub(window) / PAGE_TOKENS);
                let page = |page: usize| if page < first { -1 } else { (page % ring) as i32 };
                let positions = start..length.min(start + CHUNK);
                sequence.pages = (0..positions.end.div_ceil(PAGE_TOKENS)).map(page).collect();
                runner.run(&step(&[(&sequence, positions.clone())]), positions.len()).unwrap()
            }))
        };
        let expected = run(case.on(&ReferenceBackend, &settings));
        for (name, backend) in devices::all() {
            assert_close(&run(case.on(&*backend, &settings)), &expected, 1e-5, &format!("{shape:?} on {name}"));
        }
    }
}

/// Scores in the millions make the softmax pick one position, and the cache saturates where it would overflow.
#[test]
fn huge_scores_and_values_stay_finite() {
    let shape = Shape::new(1, 2, 16, None);
    for magnitude in [1e5, 2e7] {
        let sequence = Sequence::new(shape, 270, 0, [1e3, magnitude, magnitude], &mut Random(2));
        for &kv_cache in KvCacheType::ALL {
            let inputs = step(&[(&sequence, 0..270)]);
            shape.case().check(&Settings::default().kv_cache(kv_cache), &inputs, 270, 1e-6, kv_cache.name());
        }
    }
}

/// With a window of one position, the result is the value as it was stored.
#[test]
fn values_of_every_magnitude_are_rounded_exactly_as_the_reference_does() {
    let (shape, random) = (Shape::new(2, 1, 40, Some(1)), &mut Random(6));
    let magnitudes = [0.0, 1e-44, 1e-30, 1e-7, 1e-5, 1e-3, 1.0, 6e4, 8e6, 1e7, f32::MAX, f32::INFINITY];
    for magnitude in magnitudes {
        let sequence = Sequence::new(shape, 20, 0, [1.0, 1.0, magnitude], random);
        for kv_cache in [KvCacheType::Float16, KvCacheType::Q8_0] {
            let (inputs, label) = (step(&[(&sequence, 0..20)]), format!("{magnitude:e} in {kv_cache}"));
            shape.case().check(&Settings::default().kv_cache(kv_cache), &inputs, 20, 0.0, &label);
        }
    }
}

#[test]
fn a_nan_reaches_the_results_that_it_does_in_the_reference() {
    let shape = Shape::new(2, 2, 72, None);
    for (operand, &kv_cache) in [1, 2].into_iter().flat_map(|operand| repeat(operand).zip(KvCacheType::ALL)) {
        let (case, settings) = (shape.case(), Settings::default().kv_cache(kv_cache));
        let mut sequence = Sequence::new(shape, 20, 0, [1.0; 3], &mut Random(7));
        sequence.data[operand][5 * shape.widths()[operand] + 50] = f32::NAN;
        let nans =
            |mut runner, chunk| -> Vec<_> { sequence.run(&mut runner, chunk).into_iter().map(f32::is_nan).collect() };
        let expected = nans(case.on(&ReferenceBackend, &settings), 1);
        assert!(expected.contains(&true) && expected.contains(&false));
        for (name, backend) in devices::all() {
            for chunk in [1, 20] {
                assert!(nans(case.on(&*backend, &settings), chunk) == expected, "{operand} in {kv_cache} on {name}");
            }
        }
    }
}

#[test]
fn bits_do_not_depend_on_chunks_or_threads() {
    let random = &mut Random(3);
    for shape in [Shape::new(2, 3, 24, None), Shape::new(1, 1, 32, Some(250)), Shape::new(1, 2, 72, None)] {
        let (case, sequence) = (shape.case(), Sequence::new(shape, 530, 0, [2.0; 3], random));
        for (backend, kv_cache) in backends_and_caches() {
            let results = [(530, 1), (1, 2), (37, 3)].map(|(chunk, threads)| {
                let settings = Settings::default().kv_cache(kv_cache).threads(threads);
                bits(&sequence.run(&mut case.on(&backend, &settings), chunk))
            });
            assert!(results.iter().all(|result| *result == results[0]), "{shape:?} {kv_cache} on {}", backend.isa());
        }
    }
}

#[test]
fn bits_do_not_depend_on_neighbours_or_on_what_pages_held_before() {
    let (shape, random) = (Shape::new(2, 2, 40, None), &mut Random(4));
    let (first, second) = (Sequence::new(shape, 45, 0, [2.0; 3], random), Sequence::new(shape, 9, 1, [2.0; 3], random));
    let poison = Sequence::new(shape, 64, 0, [f32::NAN; 3], random);
    for (backend, kv_cache) in backends_and_caches() {
        let start = || shape.case().on(&backend, &Settings::default().kv_cache(kv_cache));
        let alone = [first.run(&mut start(), 45), second.run(&mut start(), 9)].concat();

        let mut runner = start();
        assert!(poison.run(&mut runner, 64).iter().all(|value| value.is_nan()));
        let mut together = runner.run(&step(&[(&first, 0..40)]), 40).unwrap();
        together.extend(runner.run(&step(&[(&first, 40..45), (&second, 0..9)]), 14).unwrap());
        assert_eq!(bits(&together), bits(&alone), "{kv_cache} on {}", backend.isa());
    }
}

#[test]
fn bad_positions_and_pages_are_errors() {
    let shape = Shape::new(1, 1, 4, None);
    let sequence = Sequence::new(shape, 1, 0, [1.0; 3], &mut Random(5));
    for (name, backend) in devices::all() {
        let mut runner = shape.case().on(&*backend, &Settings::default());
        for (argument, value) in [(3, -1), (3, 32), (3, i32::MAX), (4, 1), (4, -1), (5, 256), (5, -1)] {
            let mut inputs = step(&[(&sequence, 0..1)]);
            inputs[argument] = vector(&[value]);
            assert_eq!(
                runner.run(&inputs, 1).unwrap_err().kind(),
                ErrorKind::InvalidArgument,
                "{argument} {value} on {name}"
            );
        }
    }
}

#[test]
fn sequences_in_one_step_match_and_a_nan_stays_within_its_own() {
    let (shape, random) = (Shape::new(2, 2, 40, None), &mut Random(8));
    let (sound, mut spoilt) =
        (Sequence::new(shape, 45, 0, [2.0; 3], random), Sequence::new(shape, 9, 1, [2.0; 3], random));
    spoilt.data[2].fill(f32::NAN);
    let (case, settings, width) = (shape.case(), Settings::default(), shape.widths()[0]);
    let expected = sound.run(&mut case.on(&ReferenceBackend, &settings), 45);
    for (name, backend) in devices::all() {
        let mut runner = case.on(&*backend, &settings);
        let first = runner.run(&step(&[(&spoilt, 0..3), (&sound, 0..43), (&spoilt, 3..8)]), 51).unwrap();
        let second = runner.run(&step(&[(&sound, 43..45), (&spoilt, 8..9)]), 3).unwrap();
        assert_close(&[&first[3 * width..46 * width], &second[..2 * width]].concat(), &expected, 1e-5, name);
    }
}
