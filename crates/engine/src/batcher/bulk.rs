//! Gives each thread whole batches of a long call that has the encoder to itself.
//!
//! The ops of a narrow model are brief, so threads that share a batch lose a tenth of their time to waiting for each
//! other and to reading each other's results.

use std::ops::Range;

use hotshoe_runtime::Control;
use hotshoe_tensor::Result;

use super::{Batcher, Order};
use crate::spread;

/// In a wider model there is little to gain, and one thread's batch would keep the next caller waiting too long.
pub(super) const WIDEST: usize = 768;
/// The least and the most batches for each thread. With fewer, too much is lost when the threads end unevenly.
const BATCHES: [usize; 2] = [6, 64];

impl Batcher {
    /// The next batches of `order`, if they are worth running side by side.
    pub(super) fn bulk_of(&self, order: &Order) -> Option<Vec<Range<usize>>> {
        let lengths = order.reading.sequences[order.done..].iter().map(|sequence| sequence.tokens.len());
        batches(lengths, self.chunk, self.bulk_threads)
    }

    /// Starts no more batches once another call waits.
    pub(super) fn run_bulk(&self, order: &mut Order, batches: Vec<Range<usize>>) -> Result<()> {
        let Order { reading, promise, done, .. } = &*order;
        let run = |_, batch: Range<usize>| {
            if self.desk.requests() > 1 {
                return Ok(None);
            }
            let control = Control { checkpoint: &|| promise.check(), profiles: None, alone: true };
            let sequences = &reading.sequences[*done..][batch];
            let values = self.read(&[(reading, sequences)], &control)?;
            Ok(Some((sequences.len(), values.concat())))
        };
        let results = spread::try_map(batches, self.bulk_threads, &|| Ok(()), run)?;
        for (count, values) in results.into_iter().map_while(|result| result) {
            order.advance(count, values);
        }
        Ok(())
    }
}

/// They end before a sequence that is longer than `chunk`, whose activations would take too much on every thread.
fn batches(lengths: impl Iterator<Item = usize>, chunk: usize, threads: usize) -> Option<Vec<Range<usize>>> {
    let [least, most] = BATCHES.map(|each| each * threads);
    let (mut batches, mut room) = (Vec::<Range<usize>>::new(), 0);
    for (index, length) in lengths.take_while(|&length| threads > 1 && length <= chunk).enumerate() {
        if length > room {
            if batches.len() == most {
                break;
            }
            batches.push(index..index);
            room = chunk;
        }
        batches.last_mut()?.end += 1;
        room -= length;
    }
    (batches.len() >= least).then_some(batches)
}

#[cfg(test)]
mod tests {
    use std::iter::{repeat, repeat_n};

    use super::batches;

    #[test]
    fn batches_are_full_runs_and_bounded_in_number() {
        let all = batches([4, 6, 3, 3, 3, 2, 10].into_iter().chain(repeat(5)), 10, 2).unwrap();
        assert_eq!(all[..5], [0..2, 2..5, 5..6, 6..7, 7..9]);
        assert_eq!(all.len(), 128);
    }

    #[test]
    fn one_thread_a_short_call_and_a_long_text_are_left_to_the_pool() {
        assert_eq!(batches(repeat(5), 10, 1), None);
        assert_eq!(batches(repeat_n(5, 22), 10, 2), None);
        let before_the_long_one = batches(repeat_n(5, 23).chain([11]).chain(repeat(5)), 10, 2).unwrap();
        assert_eq!(before_the_long_one.last(), Some(&(22..23)));
    }
}
