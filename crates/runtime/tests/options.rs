//! Which encoding each weight gets.

use hotshoe_graph::{Builder, Graph, Op, Projection, StepValues};
use hotshoe_params::ParameterIndex;
use hotshoe_runtime::Weights;
use hotshoe_tensor::{DType, Tensor};

/// An embedding, one inner matrix and an output head.
fn model(width: usize) -> (Graph, ParameterIndex) {
    let (mut builder, mut index) = (Builder::new(""), ParameterIndex::new());
    let step = StepValues::declare(&mut builder);
    let [table, inner, head] = [("table", 2), ("inner", width), ("head", 2)].map(|(key, rows)| {
        index.insert_tensor(key, Tensor::from_bytes(DType::BF16, &[rows, width], vec![0; 2 * rows * width]).unwrap());
        builder.weight(key, &[rows, width]).unwrap()
    });
    let mut input = builder.push(Op::Embedding { table, ids: step.tokens }).unwrap();
    for weight in [inner, head] {
        let projections = vec![Projection { weight, bias: None }];
        input = builder.push(Op::MatMul { input, projections, residual: None, activation: None }).unwrap();
    }
    (builder.finish(&[("logits", input)]).unwrap(), index)
}

#[test]
fn encodings_follow_the_width_and_keep_the_vocabulary_precise() {
    let cases = [
        (None, 256, "bfloat16", "bfloat16"),
        (Some("float32"), 40, "float32", "float32"),
        (Some("int8"), 64, "int8", "int8"),
        (Some("q4_0"), 256, "q4_0", "q6_k"),
        (Some("Q4_K"), 256, "q4_k", "q6_k"),
        (Some("q4_k"), 96, "q5_0", "q8_0"),
        (Some("q5_k"), 96, "q8_0", "q8_0"),
        (Some("q8_0"), 40, "bfloat16", "bfloat16"),
    ];
    for (asked, width, inner, outer) in cases {
        let (graph, index) = model(width);
        let weights = Weights::bind(&graph, &index, asked.map(|name| name.parse().unwrap())).unwrap();
        let found: Vec<_> = weights.iter().map(|(_, _, encoding)| encoding.to_string()).collect();
        assert_eq!(found, [outer, inner, outer], "{asked:?} at {width}");
        assert_eq!(Weights::main_encoding(std::slice::from_ref(&weights)).unwrap().to_string(), inner);
    }
}

#[test]
fn a_misshapen_weight_is_named() {
    let message = Weights::bind(&model(32).0, &model(64).1, None).err().unwrap().to_string();
    assert_eq!(message, "weight `table` has shape [2, 64], but the model needs [2, 32]");
}
