//! Which tokens may come next: the rules of `transformers`' logits processors for Whisper.

use std::sync::Arc;

use hotshoe_engine::Rules;
use hotshoe_kernels::{Isa, sampling};

use super::vocabulary::Vocabulary;

const BANNED: f32 = f32::NEG_INFINITY;

pub(super) struct SpeechRules {
    pub vocabulary: Arc<Vocabulary>,
    pub timestamps: bool,
    pub isa: Isa,
}

impl Rules for SpeechRules {
    fn apply(&self, reply: &[u32], logits: &mut [f32]) {
        let Vocabulary { suppressed, suppressed_first, .. } = &*self.vocabulary;
        let banned = suppressed.iter().chain(suppressed_first.iter().filter(|_| reply.is_empty()));
        banned.for_each(|&token| logits[token as usize] = BANNED);
        if self.timestamps {
            self.keep_time(reply, logits);
        }
    }
}

impl SpeechRules {
    /// Has the reply be a series of `start text end`, with times that never fall.
    fn keep_time(&self, reply: &[u32], logits: &mut [f32]) {
        let vocabulary = &*self.vocabulary;
        let (others, times) = logits.split_at_mut(vocabulary.first_timestamp as usize);
        others[vocabulary.no_timestamps as usize] = BANNED;
        let is_time = |token| vocabulary.position(token).is_some();
        let latest = reply.iter().rev().find_map(|&token| vocabulary.position(token)).unwrap_or(0);
        let earliest = match *reply {
            [] => {
                others.fill(BANNED);
                let count = vocabulary.latest_start.map_or(usize::MAX, |latest| latest.saturating_add(1));
                return times.iter_mut().skip(count).for_each(|time| *time = BANNED);
            }
            // In a segment, which has a length.
            [.., last] if !is_time(last) => latest + 1,
            // After a segment, the next one starts or the reply ends.
            [.., text, _] if !is_time(text) => {
                others[..vocabulary.end as usize].fill(BANNED);
                latest
            }
            // A segment has just started.
            _ => return times.fill(BANNED),
        };
        let (past, future) = times.split_at_mut(earliest.min(times.len()));
        past.fill(BANNED);
        if self.outweigh(future, sampling::max(self.isa, others)) {
            others.fill(BANNED);
        }
    }

    /// Whether `times` together are likelier than the best other token, although each may have only a small share.
    fn outweigh(&self, times: &[f32], rival: f32) -> bool {
        let best = sampling::max(self.isa, times);
        // Mostly the bound settles it.
        best + (times.len() as f32).ln() > rival
            && f64::from(best) + sampling::weigh(self.isa, &mut times.to_vec(), best, 1.0).ln() > f64::from(rival)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Four tokens of text, the end, `no_timestamps`, and ten timestamps.
    fn rules() -> SpeechRules {
        let vocabulary = Vocabulary {
            end: 4,
            no_timestamps: 5,
            first_timestamp: 6,
            suppressed: vec![1],
            latest_start: Some(2),
            ..Vocabulary::default()
        };
        SpeechRules { vocabulary: Arc::new(vocabulary), timestamps: true, isa: Isa::select().unwrap() }
    }

    fn allowed(reply: &[u32], text: f32) -> Vec<usize> {
        let mut logits = Vec::from_iter((0..16).map(|token| if token < 6 { text } else { 0.0 }));
        rules().apply(reply, &mut logits);
        (0..16).filter(|&token| logits[token] > BANNED).collect()
    }

    #[test]
    fn timestamps_come_in_pairs_and_win_together() {
        assert_eq!(allowed(&[], 9.0), [6, 7, 8]);
        assert_eq!(allowed(&[7], -9.0), [0, 2, 3, 4]);
        assert_eq!(allowed(&[7, 0, 13], 9.0), [4, 13, 14, 15]);
        assert_eq!(allowed(&[7, 0, 13, 13], 9.0), [0, 2, 3, 4]);
        // Two timestamps with the logit 0 are as likely as one token with 0.693.
        assert_eq!(allowed(&[7, 0, 13, 13, 2], 0.7), [0, 2, 3, 4, 14, 15]);
        assert_eq!(allowed(&[7, 0, 13, 13, 2], 0.69), [14, 15]);
        assert_eq!(allowed(&[7, 0, 15, 15, 2], -9.0), [0, 2, 3, 4]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn some_token_is_always_left_and_time_never_falls(rows in any::<[[i8; 16]; 24]>()) {
            let mut reply = Vec::new();
            for mut logits in rows.map(|row| row.map(|logit| f32::from(logit) / 32.0)) {
                logits[4] -= 6.0;
                rules().apply(&reply, &mut logits);
                let best = (0..16).max_by(|&one, &other| logits[one].total_cmp(&logits[other])).unwrap();
                prop_assert!(logits[best].is_finite());
                if best == 4 {
                    break;
                }
                reply.push(best as u32);
            }
            prop_assert!(reply.iter().filter(|&&token| token >= 6).is_sorted());
        }
    }
}
