//! The functions of a language model's module, in the order of their ordinals.

use hotshoe_graph::Extra;
use hotshoe_runtime::{Axis, FunctionSpec, Signature, TensorSpec};
use hotshoe_tensor::DType;

use crate::Decoder;

impl Decoder {
    /// `main`, `step` and `copy_pages`, for logits of this width and a model that takes these `extras`.
    pub fn functions(vocabulary: usize, extras: &[Extra]) -> Vec<FunctionSpec> {
        let logits = |rows| vec![TensorSpec::new("logits", DType::F32, table("", rows, vocabulary).shape)];
        let mut copies = vec![table("copies", "copies", 2)];
        copies.extend(extras.contains(&Extra::WindowTable).then(|| table("window_copies", "window_copies", 2)));
        vec![
            FunctionSpec::new("main", vec![list("token_ids", "tokens")], logits("tokens")),
            FunctionSpec::new("step", step_arguments(extras), logits("logit_rows")),
            FunctionSpec::new("copy_pages", copies, Vec::new()),
        ]
    }

    /// `adapted_step`: a `step` that also takes the id of each token's adapter.
    pub fn adapted_function(vocabulary: usize, extras: &[Extra]) -> FunctionSpec {
        let Signature { mut arguments, results, .. } = Self::functions(vocabulary, extras).swap_remove(1).signature;
        arguments.push(list("adapters", "tokens"));
        FunctionSpec::new("adapted_step", arguments, results)
    }

    /// `sample`: a `step` that also takes the arguments of [`Draws`](hotshoe_graph::Draws), and gives its tokens.
    pub fn sample_function(extras: &[Extra]) -> FunctionSpec {
        let spec = |(name, dtype): (&str, _)| TensorSpec::new(name, dtype, None);
        let draws = [("filters", DType::F32), ("counts", DType::I32), ("changed", DType::I32), ("changes", DType::F32)];
        FunctionSpec::new(
            "sample",
            [step_arguments(extras), draws.map(spec).into()].concat(),
            vec![spec(("chosen", DType::I32))],
        )
    }
}

fn step_arguments(extras: &[Extra]) -> Vec<TensorSpec> {
    let per_token = ["tokens", "positions", "page_starts"].map(|name| list(name, "tokens"));
    let extras = extras.iter().map(|extra| match extra {
        Extra::WindowTable => list(extra.name(), "pages"),
        Extra::States => table(extra.name(), "tokens", 2),
        Extra::IsLong | Extra::SourceStarts | Extra::SourceLasts => list(extra.name(), "tokens"),
    });
    per_token.into_iter().chain([list("page_table", "pages"), list("logit_rows", "logit_rows")]).chain(extras).collect()
}

fn list(name: &str, length: &str) -> TensorSpec {
    TensorSpec::new(name, DType::I32, Some(vec![Axis::Named(length.into())]))
}

fn table(name: &str, rows: &str, columns: usize) -> TensorSpec {
    TensorSpec::new(name, DType::I32, Some(vec![Axis::Named(rows.into()), Axis::Fixed(columns)]))
}
