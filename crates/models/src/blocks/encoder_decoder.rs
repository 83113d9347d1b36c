//! What every encoder-decoder has: a graph that stores a source, and a step that attends to it.
//!
//! A decoder layer keeps the keys and values of the source in the same layer of the cache as its own, in other pages.

use std::cell::RefCell;

use hotshoe_graph::{Builder, Dim, Extra, Graph, Op, PackedValues, Projection, StateId, StepValues, Store, ValueId};
use hotshoe_tensor::{DType, Result, bail};

use super::{
    MultiHead, Sight, WEIGHT, project,
    vocabulary::{are_equal, is_copy},
};
use crate::{SourceGraphs, architectures::Defined, draft::Arguments, name::Name, scope::Scope};

/// An encoder-decoder, as the parts that its graphs are made of.
pub struct EncoderDecoder<'a> {
    /// The most positions of a source, and of a target.
    pub contexts: [usize; 2],
    /// The size of the source's vocabulary, if it is text.
    pub vocabulary: usize,
    /// Its frames and bands, if it is audio.
    pub spectrogram: Option<[usize; 2]>,
    pub cross: MultiHead,
    /// That of each decoder layer's cross-attention.
    pub cross_scopes: Vec<Scope<'a>>,
    /// The states of the graph's whole sequences.
    pub encode: &'a dyn Fn() -> Result<ValueId>,
    /// The states of the graph's tokens, before the last norm.
    pub decode: &'a dyn Fn(&Cross) -> Result<ValueId>,
}

/// How a decoder's layers reach the source.
pub struct Cross<'a> {
    model: &'a EncoderDecoder<'a>,
    /// The encoder's states and each token's span of them, in a graph that has no cache.
    given: Option<[ValueId; 2]>,
    /// There, each layer's queries and keys.
    seen: RefCell<Vec<(String, ValueId)>>,
}

impl EncoderDecoder<'_> {
    /// `logits` makes those from the rows of the decoder's states that are wanted.
    pub fn define(&self, root: &Scope, logits: impl FnOnce(ValueId) -> Result<ValueId>) -> Result<Defined> {
        let (encode, align) = (self.encode_graph(root)?, self.spectrogram.map(|_| self.align_graph(root)).transpose()?);
        let states = (self.decode)(&Cross { model: self, given: None, seen: RefCell::default() })?;
        let result = logits(root.push(Op::GatherRows { input: states, rows: root.tokens().rows })?)?;
        let (spectrogram, vocabulary) = (self.spectrogram, self.vocabulary);
        let source = Some(SourceGraphs { encode, align, context: self.contexts[0], spectrogram, vocabulary });
        Ok(Defined { source, ..Defined::new(result, self.contexts[1]) })
    }

    fn encode_graph(&self, root: &Scope) -> Result<Graph> {
        let mut builder = Builder::new("");
        let arguments = match self.spectrogram {
            Some(spectrogram) => PackedValues::declare_audio(&mut builder, spectrogram, self.contexts[0]),
            None => PackedValues::declare(&mut builder),
        };
        let ([page_starts, page_table], PackedValues { positions, rows, .. }) =
            (arguments.declare_pages(&mut builder), arguments);
        root.side_graph((builder, Arguments::Packed(arguments)), || {
            let states = (self.encode)()?;
            for scope in &self.cross_scopes {
                let (entries, state) = (self.entries(scope, states)?, self.cross.kv_layer(scope));
                let [] = scope.push_many(Op::Store(Store { entries, positions, page_starts, page_table, state }))?;
            }
            Ok(vec![("hidden".into(), root.push(Op::GatherRows { input: states, rows })?)])
        })
    }

    /// See [`SourceGraphs::align`].
    fn align_graph(&self, root: &Scope) -> Result<Graph> {
        let mut builder = Builder::new("");
        let arguments = PackedValues::declare(&mut builder);
        let states = builder.input("states", DType::F32, &[self.contexts[0], self.cross.query.inputs].map(Dim::Fixed));
        let spans = builder.graph().value(arguments.spans).ty.shape.clone();
        let given = Some([states, builder.input("source_spans", DType::I32, &spans)]);
        root.side_graph((builder, Arguments::Packed(arguments)), || {
            let cross = Cross { model: self, given, seen: RefCell::default() };
            (self.decode)(&cross).map(|_| cross.seen.into_inner())
        })
    }

    fn entries(&self, scope: &Scope, states: ValueId) -> Result<[ValueId; 2]> {
        project(scope, states, [self.cross.open(scope, 1)?, self.cross.open(scope, 2)?])
    }
}

impl Cross<'_> {
    /// The cross-attention of a `layer`, plus `residual`. `state` is what its self-attention gave.
    pub fn apply(
        &self,
        (layer, state): (usize, Option<StateId>),
        input: ValueId,
        residual: ValueId,
    ) -> Result<ValueId> {
        let (attention, scope) = (&self.model.cross, &self.model.cross_scopes[layer]);
        let [query] = project(scope, input, [attention.open(scope, 0)?])?;
        let attended = match (scope.arguments(), state, self.given) {
            (Arguments::Step(step), Some(state), _) => {
                let (page_starts, positions) = (scope.extra(Extra::SourceStarts)?, scope.extra(Extra::SourceLasts)?);
                scope.push(Op::PagedAttention(attention.paged(
                    query,
                    StepValues { positions, page_starts, ..step },
                    state,
                )))?
            }
            (_, _, Some([states, spans])) => {
                let entries = self.model.entries(scope, states)?;
                self.seen
                    .borrow_mut()
                    .extend([(format!("queries_{layer}"), query), (format!("keys_{layer}"), entries[0])]);
                attention.packed(scope, query, (entries, spans), Sight::default())?
            }
            _ => bail!(Internal, "the decoder has no source"),
        };
        attention.output(scope, attended, residual)
    }
}

/// The matrices with a row for each token. They are often one, which a checkpoint stores under any of their names.
pub struct Tables<'a> {
    /// The encoder's embedding, the decoder's, and the head.
    scopes: [Scope<'a>; 3],
    /// Of the source's vocabulary, and of the target's.
    sizes: [usize; 2],
    width: usize,
}

impl<'a> Tables<'a> {
    /// Whether the decoder's embedding `is_shared` with the encoder, and whether the head `is_tied` to it.
    pub fn find(
        body: &Scope<'a>,
        head: Scope<'a>,
        [is_shared, is_tied]: [bool; 2],
        (sizes, width): ([usize; 2], usize),
    ) -> Result<Self> {
        let [shared, encoder, decoder] =
            ["shared", "encoder.embed_tokens", "decoder.embed_tokens"].map(|name| body.at(Name::folder(name)));
        let first =
            |scopes: &[&Scope<'a>]| scopes.iter().copied().find(|scope| scope.has(WEIGHT)).unwrap_or(scopes[0]).clone();
        let spare = if is_tied { &head } else { &decoder };
        let common = if is_shared { first(&[&shared, &decoder, &encoder, spare]) } else { first(&[&decoder, spare]) };
        // A stored matrix that differs wins over the flags. One that is equal need not be held twice.
        let own_or_common = |own: &Scope<'a>| -> Result<_> {
            let differs = own.has(WEIGHT) && !are_equal((own.take(WEIGHT)?, common.take(WEIGHT)?))?;
            Ok(if differs { own.clone() } else { common.clone() })
        };
        let (source, target) = match is_shared {
            true if shared.has(WEIGHT) => (own_or_common(&encoder)?, own_or_common(&decoder)?),
            true if decoder.has(WEIGHT) => (own_or_common(&encoder)?, common.clone()),
            true => (common.clone(), common.clone()),
            false => (first(&[&encoder, &shared]), common.clone()),
        };
        let is_same = is_tied && (!head.has(WEIGHT) || body.is_packed() || is_copy(&head, &common)?);
        [&shared, &encoder, &decoder, &head].into_iter().for_each(Scope::ignore);
        Ok(Self { scopes: [source, target, if is_same { common } else { head }], sizes, width })
    }

    /// The embeddings of the graph's tokens, which are the source's or the target's as `side` is 0 or 1.
    pub fn embed(&self, side: usize) -> Result<ValueId> {
        let scope = &self.scopes[side];
        scope.push(Op::Embedding { table: self.declare(side)?, ids: scope.tokens().ids })
    }

    pub fn logits(&self, input: ValueId, bias: Option<ValueId>) -> Result<ValueId> {
        let projections = vec![Projection { weight: self.declare(2)?, bias }];
        self.scopes[2].push(Op::MatMul { input, projections, residual: None, activation: None })
    }

    fn declare(&self, role: usize) -> Result<ValueId> {
        self.scopes[role].weight(WEIGHT, &[self.sizes[role.min(1)], self.width])
    }
}
