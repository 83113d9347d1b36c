//! What every decoder has: an embedding, a stack of levels, a norm and a head.

use std::cell::RefCell;

use hotshoe_graph::{Op, ValueId};
use hotshoe_tensor::Result;

use super::{Norm, Rope, Vocabulary, vocabulary::Matrices};
use crate::{architectures::Defined, config::Config, header::Header, name::Name, scope::Scope};

const DEPTH: Name = Name::new("num_hidden_layers", "block_count");
const CONTEXT: Name = Name::new("max_position_embeddings", "context_length");
const WIDTH: Name = Name::new("hidden_size", "embedding_length");
const EPSILON: Name = Name::new("rms_norm_eps", "attention.layer_norm_rms_epsilon");
const CAUSAL: Name = Name::new("is_causal", "attention.causal");
const BIDIRECTIONAL: Name = Name::folder("use_bidirectional_attention");
/// The last blocks of a GGUF may only guess further tokens.
const GUESSING_BLOCKS: Name = Name::gguf("nextn_predict_layers");

pub const MAX_DEPTH: usize = 4096;

/// The sizes of a decoder.
#[derive(Clone, Copy, Debug)]
pub struct Stack {
    pub vocabulary: Vocabulary,
    /// As the config states it. Rope scaling may reach further.
    pub context: usize,
    pub width: usize,
    pub depth: usize,
    guessing_blocks: usize,
    /// Of the model's width.
    pub norm: Norm,
    /// That of the list of levels.
    pub levels: Name,
}

/// A decoder whose graph is being built.
pub struct Body<'a> {
    /// That of everything but the head.
    pub scope: Scope<'a>,
    stack: Stack,
    matrices: Matrices,
    /// Levels with the same rope share its table.
    tables: RefCell<Vec<(Rope, ValueId)>>,
}

/// One level of a [`Body`].
pub struct Level<'a> {
    pub scope: Scope<'a>,
    pub number: usize,
    body: &'a Body<'a>,
}

impl Stack {
    /// The keys for the depth, the context, the width and the norms' epsilon.
    pub const NAMES: [Name; 4] = [DEPTH, CONTEXT, WIDTH, EPSILON];

    pub fn read(config: &Config) -> Result<Self> {
        Self::read_as(config, Self::NAMES)
    }

    /// For a family with other [`NAMES`](Self::NAMES).
    pub fn read_as(config: &Config, [depth, context, width, epsilon]: [Name; 4]) -> Result<Self> {
        // Attention that is bidirectional only among an image's tokens is causal for text.
        let sees_ahead = config.read(BIDIRECTIONAL, "", |value| Some(value == true || value == "all"))?;
        for (name, is_refused) in
            [(CAUSAL, config.boolean(CAUSAL)? == Some(false)), (BIDIRECTIONAL, sees_ahead == Some(true))]
        {
            if is_refused {
                return Err(config.unsupported(name, "this family runs only with causal attention"));
            }
        }
        let (width, blocks) = (
            config.require(width, Config::size)?,
            config.require(depth, |config, name| config.integer(name, 1..=MAX_DEPTH))?,
        );
        let guessing_blocks = config.integer(GUESSING_BLOCKS, 0..=blocks - 1)?.unwrap_or(0);
        let epsilon = config.require(epsilon, |config, name| config.up_to(name, 1.0))? as f32;
        Ok(Self {
            vocabulary: Vocabulary::read(config, width)?,
            context: config.require(context, Config::size)?,
            width,
            depth: blocks - guessing_blocks,
            guessing_blocks,
            norm: Norm { width, epsilon, is_offset: false },
            levels: Name::new("layers", "blk"),
        })
    }

    /// The blocks that a list in the config has an entry for.
    pub fn listed(&self) -> usize {
        self.depth + self.guessing_blocks
    }

    /// The inverse of [`Stack::read`].
    pub fn write(&self, header: &mut Header) {
        header.set_size(DEPTH, self.depth);
        header.set_size(CONTEXT, self.context);
        header.set_size(WIDTH, self.width);
        header.set(EPSILON, self.norm.epsilon);
        self.vocabulary.write(header);
    }

    pub fn open<'a>(self, root: &Scope<'a>) -> Result<Body<'a>> {
        let (scope, matrices) = (self.vocabulary.body(root), self.vocabulary.declare(root)?);
        (self.depth..self.listed()).for_each(|number| scope.at(self.levels).nth(number).ignore());
        Ok(Body { scope, stack: self, matrices, tables: RefCell::default() })
    }
}

impl<'a> Body<'a> {
    /// What most families call their last norm.
    pub const NORM: Name = Name::new("norm", "output_norm");

    /// The embeddings of the step's tokens.
    pub fn embed(&self) -> Result<ValueId> {
        self.matrices.embed(&self.scope)
    }

    /// Passes `input` through `block` for each level.
    pub fn run(&'a self, input: ValueId, mut block: impl FnMut(&Level, ValueId) -> Result<ValueId>) -> Result<ValueId> {
        let level = |number| Level { scope: self.scope.at(self.stack.levels).nth(number), number, body: self };
        (0..self.stack.depth).try_fold(input, |x, number| block(&level(number), x))
    }

    /// The model whose head reads `normed`, which has the rows that are wanted. As an encoder it has no head.
    pub fn finish(&self, normed: ValueId) -> Result<Defined> {
        let (tables, stated) = (self.tables.borrow(), self.stack.context);
        let result = if self.scope.is_packed() { normed } else { self.matrices.logits(&self.scope, normed)? };
        let context = tables.iter().map(|(rope, _)| rope.context(stated)).fold(stated, usize::max);
        Ok(Defined {
            long_after: tables.iter().find_map(|(rope, _)| rope.long_after(&self.scope)),
            ..Defined::new(result, context)
        })
    }
}

impl Level<'_> {
    /// The stack's norm, with the weights of this name.
    pub fn norm(&self, name: Name, input: ValueId) -> Result<ValueId> {
        self.body.stack.norm.apply(&self.scope.at(name), input)
    }

    /// In the last level, the rows whose logits are wanted: once its tokens have met, the others affect nothing.
    pub fn keep(&self, input: ValueId) -> Result<ValueId> {
        let (rows, is_last) = (self.scope.tokens().rows, self.number + 1 == self.body.stack.depth);
        if is_last { self.scope.push(Op::GatherRows { input, rows }) } else { Ok(input) }
    }

    /// Rotates queries or keys by the positions of the step's tokens.
    pub(super) fn rotate(&self, rope: &Rope, input: ValueId) -> Result<ValueId> {
        let mut tables = self.body.tables.borrow_mut();
        let table = match tables.iter().find(|(known, _)| known == rope) {
            Some(&(_, table)) => table,
            None => rope.table(&self.body.scope).inspect(|&table| tables.push((rope.clone(), table)))?,
        };
        rope.rotate(&self.scope, table, input)
    }

    pub(super) fn context(&self) -> usize {
        self.body.stack.context
    }
}
