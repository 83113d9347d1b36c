//! Follows one reply through its grammar.

use std::sync::Arc;

use hotshoe_tensor::{Result, ensure};
use llguidance::{TokenParser, api::StopReason, toktrie::SimpleVob};

use super::refusal;

const BANNED: f32 = f32::NEG_INFINITY;

/// Knows which tokens may come next in a constrained reply. A clone goes its own way from the same point, and shares
/// the compiled grammar.
#[derive(Clone)]
pub struct Matcher {
    /// The option that errors name.
    subject: &'static str,
    parser: llguidance::Matcher,
    /// The end token of the trie, which the model does not have.
    placeholder: u32,
    end_tokens: Arc<[u32]>,
    /// The tokens that continue the text.
    allowed: SimpleVob,
    /// The text so far is a whole match.
    can_end: bool,
}

impl Matcher {
    pub(super) fn new(subject: &'static str, parser: TokenParser, end_tokens: &[u32]) -> Result<Self> {
        let placeholder = parser.token_env.eos_token();
        let (parser, end_tokens) = (llguidance::Matcher::new(Ok(parser)), end_tokens.into());
        let mut matcher = Self { subject, parser, placeholder, end_tokens, allowed: SimpleVob::new(), can_end: false };
        matcher.look_ahead()?;
        Ok(matcher)
    }

    /// Makes end tokens impossible, so that the reply goes on for as long as the grammar lets it.
    #[must_use]
    pub fn without_end_tokens(self) -> Self {
        Self { end_tokens: Arc::new([]), ..self }
    }

    /// Sets the logit of each token that cannot come next to negative infinity.
    pub fn mask(&self, logits: &mut [f32]) {
        let ends = self.end_tokens.iter().filter(|_| self.can_end);
        let ends = Vec::from_iter(ends.filter_map(|&id| Some((id as usize, *logits.get(id as usize)?))));
        let words = self.allowed.as_slice();
        let (covered, padding) = logits.split_at_mut(logits.len().min(words.len() * 32));
        padding.fill(BANNED);
        for (logits, &word) in covered.chunks_mut(32).zip(words) {
            match word {
                u32::MAX => {}
                0 => logits.fill(BANNED),
                _ => {
                    for (logit, bit) in logits.iter_mut().zip(&BITS) {
                        *logit = if word & bit == 0 { BANNED } else { *logit };
                    }
                }
            }
        }
        ends.into_iter().for_each(|(id, logit)| logits[id] = logit);
    }

    /// Takes the token that was chosen from masked logits. Fails if the grammar is too costly to follow from here.
    pub fn advance(&mut self, token: u32) -> Result<()> {
        if self.can_end && self.end_tokens.contains(&token) {
            self.allowed = SimpleVob::new();
            return Ok(());
        }
        self.parser.consume_token(token).map_err(|why| refusal(self.subject, why))?;
        self.look_ahead()
    }

    /// Whether the text is a whole match that no token can continue. The reply then needs no end token.
    pub fn is_finished(&self) -> bool {
        self.allowed.is_zero()
    }

    fn look_ahead(&mut self) -> Result<()> {
        let subject = self.subject;
        self.allowed = self.parser.compute_mask_or_eos().map_err(|why| {
            let is_stuck = why.to_string().starts_with(&StopReason::NoExtensionBias.to_string());
            refusal(subject, if is_stuck { STUCK.to_owned() } else { why.to_string() })
        })?;
        self.allowed.disallow_token(self.placeholder);
        self.can_end = self.parser.is_accepting().map_err(|why| refusal(subject, why))?;
        ensure!(self.can_end || !self.is_finished(), InvalidArgument, "{subject} cannot be enforced: {STUCK}");
        Ok(())
    }
}

const STUCK: &str = "no token of this model continues the text towards a match";

/// A table, since baseline x86-64 has no vector shift by a different amount in each lane.
const BITS: [u32; 32] = {
    let (mut bits, mut place) = ([0; 32], 0);
    while place < 32 {
        bits[place] = 1 << place;
        place += 1;
    }
    bits
};
