//! Gather and scatter: check every span, cut the spans into jobs, and run those in parallel.

use std::{collections::HashMap, mem, ops::Range, slice};

use hotshoe_tensor::{Result, Storage, Tensor, ensure};

use super::{Provider, Span};
use crate::{Access, Entry, index::blame};

/// About what one operation moves: enough to be worth a thread, and little enough for others to get their turn.
const JOB_BYTES: usize = 2 << 20;

type Interrupt<'a> = &'a dyn Fn() -> Result<()>;

/// A span that lies within its parameter and its buffer, and is not empty.
struct Checked<'a> {
    key: &'a str,
    entry: Entry,
    offset: usize,
    in_buffer: Range<usize>,
}

/// Part of a span, with its part of the buffer.
struct Piece<'a, B> {
    span: &'a Checked<'a>,
    offset: usize,
    buffer: B,
}

impl Provider {
    /// Copies each span from its parameter to `target`. If any span is wrong, nothing is copied. Where spans overlap
    /// in `target`, the later one wins.
    ///
    /// `interrupt` is called now and then on this thread, and its error ends the work.
    pub fn gather(&self, spans: &[Span], target: &mut [u8], interrupt: Interrupt) -> Result<()> {
        self.read_spans(&self.check(spans, target.len(), Access::READ)?, target, interrupt)
    }

    /// [`gather`](Self::gather) into a contiguous, writable CPU tensor, which may share memory with the parameters.
    ///
    /// # Safety
    /// Nothing else may be using the memory of `target`, and no strided or computed entry may draw on it.
    pub unsafe fn gather_into(&self, spans: &[Span], target: &Tensor, interrupt: Interrupt) -> Result<()> {
        let target = target.storage().map_err(|error| error.within("target"))?;
        ensure!(!target.is_readonly(), PermissionDenied, "the target is not writable");
        let mut spans = self.check(spans, target.len(), Access::READ)?;
        for span in spans.iter_mut().filter(|span| span.lies_in(&target)) {
            let copy = Storage::filled(span.in_buffer.len(), |out| span.entry.read_at(span.offset, out))?;
            (span.entry, span.offset) = (Entry::from_bytes(copy), 0);
        }
        // SAFETY: the storage is writable, the caller vouches that it is not in use, and no span reads it any more.
        self.read_spans(&spans, unsafe { slice::from_raw_parts_mut(target.as_mut_ptr(), target.len()) }, interrupt)
    }

    /// Copies each span from `source` to its parameter, and so to its file if it has one. If any span is wrong, nothing
    /// is copied. Where spans overlap in a parameter, the later one wins.
    ///
    /// # Safety
    /// Nothing else may be using the bytes written: no slice of a tensor that views them, `source` included, and no
    /// read or write on another thread.
    pub unsafe fn scatter(&self, source: &[u8], spans: &[Span], interrupt: Interrupt) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.write_spans(&self.check(spans, source.len(), Access::WRITE)?, source, interrupt) }
    }

    /// [`scatter`](Self::scatter) from a contiguous CPU tensor, which may share memory with the parameters.
    ///
    /// # Safety
    /// Nothing else may be using the bytes written.
    pub unsafe fn scatter_from(&self, source: &Tensor, spans: &[Span], interrupt: Interrupt) -> Result<()> {
        let mut source = source.storage().map_err(|error| error.within("source"))?;
        let spans = self.check(spans, source.len(), Access::WRITE)?;
        if spans.iter().any(|span| span.lies_in(&source)) {
            source = Storage::filled(source.len(), |copy| Entry::from_bytes(source.clone()).read_at(0, copy))?;
        }
        // SAFETY: `source` is now apart from the bytes written, and the caller vouches for all else.
        unsafe { self.write_spans(&spans, source.bytes(), interrupt) }
    }

    fn check<'a>(&self, spans: &'a [Span], buffer_len: usize, wanted: Access) -> Result<Vec<Checked<'a>>> {
        let check_one = |&Span { ref key, parameter_offset: offset, buffer_offset: start, length }: &'a Span| {
            let entry = self.entry(key)?;
            entry.check_span(offset, length, wanted).map_err(blame(key))?;
            ensure!(
                start.checked_add(length).is_some_and(|end| end <= buffer_len),
                InvalidArgument,
                "{length} bytes at offset {start} run past the buffer's end, at {buffer_len}"
            );
            Ok(Checked { key, entry, offset, in_buffer: start..start + length })
        };
        let mut checked = Vec::with_capacity(spans.len());
        for (number, span) in spans.iter().enumerate() {
            match check_one(span) {
                Ok(span) => checked.extend((!span.in_buffer.is_empty()).then_some(span)),
                Err(error) if spans.len() == 1 => return Err(error),
                Err(error) => return Err(error.within(format_args!("spans[{number}]"))),
            }
        }
        Ok(checked)
    }

    fn read_spans(&self, spans: &[Checked], target: &mut [u8], interrupt: Interrupt) -> Result<()> {
        let Some(sorted) = sorted_if_apart(spans, |span| (0, span.in_buffer.start)) else {
            return spans.chunks(1).try_for_each(|span| self.read_spans(span, target, interrupt));
        };
        let (mut rest, mut position, mut pieces) = (target, 0, Vec::new());
        for span in sorted {
            let (buffer, after) = rest[span.in_buffer.start - position..].split_at_mut(span.in_buffer.len());
            (rest, position) = (after, span.in_buffer.end);
            pieces.extend(span.pieces(buffer.chunks_mut(JOB_BYTES)));
        }
        self.queue.run(jobs(pieces), interrupt, |job| {
            let first = job[0].span;
            let computed = first.entry.is_computed().then(|| first.entry.resolved());
            let computed = computed.transpose().map_err(blame(first.key))?;
            job.into_iter().try_for_each(|Piece { span, offset, buffer }| {
                computed.as_ref().unwrap_or(&span.entry).read_at(offset, buffer).map_err(blame(span.key))
            })
        })
    }

    /// # Safety
    /// As for [`scatter`](Self::scatter).
    unsafe fn write_spans(&self, spans: &[Checked], source: &[u8], interrupt: Interrupt) -> Result<()> {
        let destination = |span: &Checked| {
            let (file, start) = span.entry.destination();
            (file, start + span.offset)
        };
        let Some(sorted) = sorted_if_apart(spans, destination) else {
            // SAFETY: the caller's promise is the same.
            return spans.chunks(1).try_for_each(|span| unsafe { self.write_spans(span, source, interrupt) });
        };
        let pieces = sorted.into_iter().flat_map(|span| span.pieces(source[span.in_buffer.clone()].chunks(JOB_BYTES)));
        self.queue.run(jobs(pieces), interrupt, |job| {
            job.into_iter().try_for_each(|Piece { span, offset, buffer }| {
                // SAFETY: no two pieces overlap, and the caller vouches for all else.
                unsafe { span.entry.write_at(offset, buffer) }.map_err(blame(span.key))
            })
        })
    }
}

impl Checked<'_> {
    /// Pairs its part of the buffer, in chunks of `JOB_BYTES`, with their offsets in the parameter.
    fn pieces<B>(&self, chunks: impl Iterator<Item = B>) -> impl Iterator<Item = Piece<'_, B>> {
        chunks.enumerate().map(|(index, buffer)| Piece { span: self, offset: self.offset + index * JOB_BYTES, buffer })
    }

    /// Whether any of its bytes in the parameter are also bytes of `buffer`.
    fn lies_in(&self, buffer: &Storage) -> bool {
        self.entry.viewed().is_some_and(|memory| {
            let (ours, theirs) = (memory.as_mut_ptr().addr() + self.offset, buffer.as_mut_ptr().addr());
            ours < theirs + buffer.len() && theirs < ours + self.in_buffer.len()
        })
    }
}

/// The spans in order of `destination`, an address space and a position in it; `None` if two overlap there.
fn sorted_if_apart<'a>(
    spans: &'a [Checked<'a>],
    destination: impl Fn(&Checked) -> (usize, usize),
) -> Option<Vec<&'a Checked<'a>>> {
    let mut sorted: Vec<_> = spans.iter().collect();
    sorted.sort_by_key(|span| destination(span));
    let apart = sorted.array_windows().all(|[first, second]| {
        let (space, start) = destination(first);
        (space, start + first.in_buffer.len()) <= destination(second)
    });
    apart.then_some(sorted)
}

/// Batches pieces into jobs, none empty. A computed entry's pieces are one job, so that it is computed once.
fn jobs<'a, B: AsRef<[u8]>>(pieces: impl IntoIterator<Item = Piece<'a, B>>) -> Vec<Vec<Piece<'a, B>>> {
    let (mut jobs, mut computed) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    for piece in pieces {
        if piece.span.entry.is_computed() {
            computed.entry(piece.span.key).or_default().push(piece);
            continue;
        }
        batch_bytes += piece.buffer.as_ref().len();
        batch.push(piece);
        if batch_bytes >= JOB_BYTES {
            jobs.push(mem::take(&mut batch));
            batch_bytes = 0;
        }
    }
    jobs.extend((!batch.is_empty()).then_some(batch));
    jobs.extend(computed.into_values());
    jobs
}
