//! Building, printing and calling graphs.

use std::collections::HashMap;

use hotshoe_graph::{
    Builder, Dim, Graph, KvLayer, Op, PagedAttention, Projection, StepValues, ValueId,
    reference::{Cache, evaluate},
};
use hotshoe_tensor::{DType, Result, Tensor, TensorView, TensorViewMut};

fn project(input: ValueId, weight: ValueId, bias: Option<ValueId>) -> Op {
    Op::MatMul { input, projections: vec![Projection { weight, bias }], residual: None, activation: None }
}

/// `y = x · wᵀ + [10, 20]`, and the id of `w`.
fn linear() -> Result<(Graph, ValueId)> {
    let mut builder = Builder::new("model");
    let tokens = builder.symbol("tokens");
    let input = builder.input("x", DType::F32, &[tokens, Dim::Fixed(3)]);
    let (weight, bias) = (builder.weight("w", &[2, 3])?, builder.constant(vec![10.0, 20.0])?);
    let result = builder.push(project(input, weight, Some(bias)))?;
    Ok((builder.finish(&[("y", result)])?, weight))
}

#[test]
fn a_graph_evaluates_and_prints() -> Result<()> {
    let (graph, weight) = linear()?;
    let (weights, mut y) =
        (HashMap::from([(weight, Tensor::from_vec(vec![1f32, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3])?)]), [0.0f32; 2]);
    let inputs = [TensorView::new(&[1.0f32, 0.0, -1.0], &[1, 3])?];
    evaluate(
        &graph,
        &weights,
        &mut Cache::new(DType::F32, 0),
        (&inputs, &mut [TensorViewMut::new(&mut y, &[1, 2])?]),
        &|| Ok(()),
    )?;
    assert_eq!(y, [8.0, 18.0]);
    assert_eq!(
        graph.to_string(),
        "graph(x: float32[tokens, 3])\n  %3: float32[tokens, 2] = matmul(x, @w, %2)\n  return y=%3\n"
    );
    Ok(())
}

#[test]
fn a_call_that_does_not_fit_names_the_argument() -> Result<()> {
    let (graph, _) = linear()?;
    let refusal = |input, rows| {
        let (mut y, shape) = (vec![0.0f32; 2 * rows], [rows, 2]);
        graph.bind(&[input], &[TensorViewMut::new(&mut y, &shape).unwrap()]).unwrap_err().to_string()
    };
    assert_eq!(refusal(TensorView::new(&[0i32; 3], &[1, 3])?, 1), "`x` is int32[1, 3], but must be float32[tokens, 3]");
    assert!(refusal(TensorView::new(&[0f32; 4], &[1, 4])?, 1).starts_with("`x` is float32[1, 4]"));
    assert!(refusal(TensorView::new(&[0f32; 3], &[1, 3])?, 2).starts_with("`y` is float32[2, 2]"));
    assert!(graph.bind(&[], &[]).is_err());
    Ok(())
}

#[test]
fn a_node_that_does_not_fit_is_refused_with_its_values() -> Result<()> {
    let mut builder = Builder::new("");
    let step = StepValues::declare(&mut builder);
    let table = builder.weight("table", &[10, 6])?;
    let hidden = builder.push(Op::Embedding { table, ids: step.tokens })?;
    let (narrow, short) = (builder.weight("narrow", &[4, 5])?, builder.weight("short", &[4])?);
    let attention = PagedAttention {
        query: hidden,
        entries: Some([hidden; 2]),
        positions: step.positions,
        page_starts: step.page_starts,
        page_table: step.page_table,
        state: builder.kv_layer(KvLayer { kv_heads: 2, head_dim: 3, pool: hotshoe_graph::Pool::Full }),
        scale: 1.0,
        window: None,
        cap: None,
        sinks: None,
        bias: None,
    };
    let cases = [
        (project(hidden, narrow, None), "matmul: @narrow is float32[4, 5], but must be 6 wide"),
        (project(hidden, table, Some(short)), "@short is float32[4], but must be 10 long"),
        (project(hidden, hidden, None), "must be a non-empty weight of rank 2"),
        (project(step.tokens, table, None), "tokens is int32[tokens], but must be float32 rows"),
        (Op::RmsNorm { input: hidden, scale: short, epsilon: 0.0 }, "the width 6 is no multiple of the scale's 4"),
        (Op::PagedAttention(PagedAttention { positions: step.page_table, ..attention }), "as long as the query"),
        (Op::PagedAttention(PagedAttention { window: Some(0), ..attention }), "at least one position"),
    ];
    for (op, expected) in cases {
        let message = builder.push(op).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    builder.push(Op::PagedAttention(attention))?;
    Ok(())
}

#[test]
fn a_key_names_one_weight_of_one_shape() -> Result<()> {
    let mut builder = Builder::new("");
    assert_eq!(builder.weight("tied", &[2, 3])?, builder.weight("tied", &[2, 3])?);
    assert!(builder.weight("tied", &[3, 2]).is_err());
    Ok(())
}
