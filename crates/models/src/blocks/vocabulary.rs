//! The embedding and the head, which may be one matrix.

use hotshoe_graph::{Op, Projection, ValueId};
use hotshoe_tensor::{Result, Tensor};

use super::WEIGHT;
use crate::{
    config::Config,
    header::Header,
    name::{Format, Name, Prefix},
    scope::Scope,
};

const SIZE: Name = Name::both("vocab_size");
const EMBEDDING: Name = Name::new("embed_tokens", "token_embd");
const HEAD: Name = Name::new("lm_head", "output");
/// Where a folder may have all but the head: beside it, alone, or as the text model of a multimodal checkpoint.
const BODIES: [&str; 5] = ["model", "transformer", "model.language_model", "language_model.model", "language_model"];
/// Bounds the bytes of two matrices that are resident while they are compared.
const COMPARED_AT_ONCE: usize = 8 << 20;

/// What a config says about the two matrices with a row for each token.
#[derive(Clone, Copy, Debug)]
pub struct Vocabulary {
    /// Most GGUF files leave it to the embedding's shape.
    size: Option<usize>,
    pub tied: bool,
    width: usize,
    pub embedding: Name,
}

/// The declared matrices.
pub struct Matrices {
    embedding: ValueId,
    head: ValueId,
}

impl Vocabulary {
    const TIED: Name = Name::folder("tie_word_embeddings");

    pub fn read(config: &Config, width: usize) -> Result<Self> {
        let size = config.size(SIZE)?;
        Ok(Self { size, tied: config.flag(Self::TIED)?, width, embedding: EMBEDDING })
    }

    /// A GGUF is tied by having no head.
    pub fn write(self, header: &mut Header) {
        if let Some(size) = self.size {
            header.set_size(SIZE, size);
        }
    }

    /// The scope of everything but the head. A checkpoint that was saved without its head has no prefix.
    pub fn body<'a>(self, root: &Scope<'a>) -> Scope<'a> {
        let mut bodies = [root.clone()].into_iter().chain(BODIES.map(|body| root.at(Name::folder(body))));
        bodies.find(|body| body.at(self.embedding).has(WEIGHT)).unwrap_or_else(|| root.at(Name::folder(BODIES[0])))
    }

    /// `path` without the prefix that a checkpoint or an adapter gives to the modules of its body.
    pub fn within_body(path: &str) -> &str {
        let rests = BODIES.iter().filter_map(|body| path.strip_prefix(body)?.strip_prefix('.'));
        rests.min_by_key(|rest| rest.len()).unwrap_or(path)
    }

    /// Finds the matrices, and ties them as `transformers` or llama.cpp would.
    pub fn declare(self, root: &Scope) -> Result<Matrices> {
        let (embedding, head) =
            (self.body(root).at(self.embedding), root.first_of(&[HEAD, Name::new("language_model.lm_head", "output")]));
        let borrowed = embedding.stored_in(&head);
        let (embedding, head) = match (embedding.has(WEIGHT), head.has(WEIGHT)) {
            (true, _) if root.is_packed() => {
                head.ignore();
                (&embedding, &embedding)
            }
            (_, false) if self.tied || root.format() == Format::Gguf => (&embedding, &embedding),
            (false, true) if self.tied => (&borrowed, &borrowed),
            // A stored head that differs wins over the flag. One that is equal need not be held twice.
            (true, true) if self.tied && is_copy(&head, &embedding)? => (&embedding, &embedding),
            _ => (&embedding, &head),
        };
        let size = match self.size {
            Some(size) => size,
            None => embedding.take(WEIGHT)?.shape().first().copied().unwrap_or_default(),
        };
        let shape = [size, self.width];
        let declare = |scope: &Scope| match scope.quantization().matrix(scope, shape)? {
            Some(recipe) => scope.declare_as(WEIGHT, recipe),
            None => scope.weight(WEIGHT, &shape),
        };
        let matrices = Matrices { embedding: declare(embedding)?, head: declare(head)? };
        embedding.expose(matrices.embedding, None);
        Ok(matrices)
    }
}

impl Matrices {
    /// The embeddings of the step's tokens.
    pub fn embed(&self, scope: &Scope) -> Result<ValueId> {
        scope.push(Op::Embedding { table: self.embedding, ids: scope.tokens().ids })
    }

    pub fn logits(&self, scope: &Scope, input: ValueId) -> Result<ValueId> {
        let projections = vec![Projection { weight: self.head, bias: None }];
        scope.push(Op::MatMul { input, projections, residual: None, activation: None })
    }
}

/// Whether `key` names an embedding or a head, in either format.
pub fn has_row_per_token(key: &str) -> bool {
    let spell = |format, name| Prefix::root(format).at(name).key(WEIGHT).unwrap_or_default();
    // GGUF's `output.weight` is also how the names of other matrices end.
    [EMBEDDING, HEAD]
        .into_iter()
        .any(|name| key.ends_with(&spell(Format::Folder, name)) || key == spell(Format::Gguf, name))
}

/// Whether two matrices hold the same values. Both count as used.
pub fn is_copy(head: &Scope, embedding: &Scope) -> Result<bool> {
    let (matrices, answer) = ((head.take(WEIGHT)?, embedding.take(WEIGHT)?), head.head_copy());
    answer.is_found.set((answer.is_known)() || are_equal(matrices)?);
    Ok(answer.is_found.get())
}

pub fn are_equal((a, b): (Tensor, Tensor)) -> Result<bool> {
    if a.dtype() != b.dtype() || a.shape() != b.shape() {
        return Ok(false);
    }
    let (a, b) = (a.storage()?, b.storage()?);
    for start in (0..a.len()).step_by(COMPARED_AT_ONCE) {
        let range = start..a.len().min(start + COMPARED_AT_ONCE);
        let (a, b) = (a.slice(range.clone())?, b.slice(range)?);
        let same = a.bytes() == b.bytes();
        a.release_pages();
        b.release_pages();
        if !same {
            return Ok(false);
        }
    }
    Ok(true)
}
