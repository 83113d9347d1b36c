//! What an encoder does with the one vector that stands for a text.

use hotshoe_graph::{Builder, Dim, Graph, ValueId};
use hotshoe_tensor::{DType, Result};

use super::WEIGHT;
use crate::{config::Config, scope::Scope};

/// A graph from `pooled`, float32 `[texts, width]`, to the result of this `name`.
pub fn over_pooled(
    root: &Scope,
    width: usize,
    name: &str,
    layers: impl FnOnce(ValueId) -> Result<ValueId>,
) -> Result<Graph> {
    let mut builder = Builder::new("");
    let texts = builder.symbol("texts");
    let pooled = builder.input("pooled", DType::F32, &[texts, Dim::Fixed(width)]);
    root.side_graph((builder, root.arguments()), || Ok(vec![(name.into(), layers(pooled)?)]))
}

/// The graph of `layers`, if the checkpoint classifies whole texts and has the `last` of them.
///
/// One that labels tokens or picks among choices has the same weights, so only its config tells them apart.
pub fn classifier(
    config: &Config,
    (last, width): (&Scope, usize),
    layers: impl FnOnce(ValueId) -> Result<ValueId>,
) -> Result<Option<Graph>> {
    let has_other_task = config.names_class("ForTokenClassification")? || config.names_class("ForMultipleChoice")?;
    let is_wanted = config.names_class("ForSequenceClassification")? || last.has(WEIGHT) && !has_other_task;
    is_wanted.then(|| over_pooled(last, width, "logits", layers)).transpose()
}

/// The outputs of a classifier's `last` layer.
pub fn labels_of(last: &Scope) -> Result<usize> {
    Ok(last.take(WEIGHT)?.shape().first().copied().unwrap_or_default())
}
