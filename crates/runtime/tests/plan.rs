//! The planner never lets two live values share a byte, and reuses what is dead.

use hotshoe_graph::{Bindings, Builder, Dim, Graph, Op, Projection};
use hotshoe_runtime::{Place, Plan, PlanCache};
use hotshoe_tensor::{DType, TensorView, TensorViewMut};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

/// Each node projects a reshape of the value `back` places before it to `width`.
fn projections(nodes: &[(usize, usize)]) -> Graph {
    let mut builder = Builder::new("");
    let tokens = builder.symbol("tokens");
    let mut values = vec![(builder.input("x", DType::F32, &[tokens, Dim::Fixed(1)]), 1)];
    for &(back, width) in nodes.iter().chain(&[(0, 1)]) {
        let (input, inputs) = values[(values.len() - 1).saturating_sub(back)];
        let input = builder.push(Op::Reshape { input, ty: builder.graph().value(input).ty.clone() }).unwrap();
        let weight = builder.weight(&values.len().to_string(), &[width, inputs]).unwrap();
        let op = Op::MatMul {
            input,
            projections: vec![Projection { weight, bias: None }],
            residual: None,
            activation: None,
        };
        values.push((builder.push(op).unwrap(), width));
    }
    builder.finish(&[("y", values[values.len() - 1].0)]).unwrap()
}

fn bind(graph: &Graph, tokens: usize) -> Bindings {
    let (x, mut y, shape) = (vec![0f32; tokens], vec![0f32; tokens], [tokens, 1]);
    graph.bind(&[TensorView::new(&x, &shape).unwrap()], &[TensorViewMut::new(&mut y, &shape).unwrap()]).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Replays the graph, marking each byte with the value that wrote it last.
    #[test]
    fn every_value_survives_until_it_is_read(nodes in vec((0..5usize, 1..50usize), 0..20), tokens in 0..4usize) {
        let graph = projections(&nodes);
        let plan = Plan::new(&graph, &bind(&graph, tokens)).unwrap();
        let range = |id| if let Place::Arena(range) = plan.place(id) { Some(range.clone()) } else { None };
        let mut arena = vec![None; plan.arena_bytes()];
        for node in graph.nodes() {
            if let Some(range) = range(node.outputs[0]).filter(|_| !plan.is_in_place(node)) {
                prop_assert_eq!((range.start % 64, range.len()), (0, 4 * tokens * graph.width(node.outputs[0])));
                arena[range].fill(Some(node.outputs[0]));
            }
            for id in node.op.inputs() {
                prop_assert!(arena[range(id).unwrap_or(0..0)].iter().all(|&writer| writer == Some(graph.root(id))));
            }
        }
    }
}

#[test]
fn a_chain_needs_two_values_at_any_depth_and_the_cache_follows_the_shape() {
    let graph = projections(&[(0, 16); 100]);
    let mut cache = PlanCache::new(&graph);
    for tokens in (1..40).chain([39, 1, 30]) {
        assert_eq!(cache.get(&graph, &bind(&graph, tokens)).unwrap().arena_bytes(), 2 * tokens * 64);
    }
}
