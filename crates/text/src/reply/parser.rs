//! Sorts a reply's text into reasoning, text and calls. How the text is cut into pieces changes only when a part is
//! given out, never what it is.

use std::{mem, sync::Arc};

use super::{
    CallFormat, ReasoningFormat, Reply, ReplyFormat, ToolCall,
    call::{Call, Miss, after, json, read_bare, read_marked},
    harmony::{self, Header},
};

/// Templates set reasoning apart with these, and put them back when it is replayed.
const LINE_BREAKS: [char; 2] = ['\n', '\r'];

/// Whether more text can follow a piece.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rest {
    MayFollow,
    /// The model or a stop string ended the reply.
    Ended,
    /// A limit on its length did.
    CutOff,
}

#[derive(Clone, Copy)]
enum Part {
    /// It is not known yet whether the reply opens with the marker.
    Start(ReasoningFormat),
    Reasoning {
        close: &'static str,
    },
    Answer,
    /// Before a message of [`harmony`].
    Header,
    /// Within one.
    Message {
        is_reasoning: bool,
        is_new: bool,
    },
    /// The one call that was allowed has been made.
    Done,
}

pub(super) struct Parser {
    calls: Option<Arc<CallFormat>>,
    part: Part,
    /// What cannot be sorted yet: the start of a marker, a call in the making, or white space before either.
    held: String,
    /// A marker of reasoning was the last thing besides line breaks.
    after_marker: bool,
    /// No text has been given out since the start of the answer or its latest call.
    at_boundary: bool,
    /// Messages of [`harmony`] have given text, and reasoning.
    has_given: [bool; 2],
    call_count: usize,
    /// A hash of the prompt and the calls so far.
    history: u64,
}

impl Parser {
    pub fn new(format: &ReplyFormat, prompt: &[u32]) -> Self {
        let hashed = if format.calls.is_some() { prompt } else { &[] };
        Self {
            calls: format.calls.clone(),
            part: match format.reasoning {
                None => Part::Answer,
                Some(reasoning) if !reasoning.style.is_harmony() => Part::Start(reasoning),
                Some(ReasoningFormat { opened: true, .. }) => Part::Message { is_reasoning: true, is_new: true },
                Some(_) => Part::Header,
            },
            held: String::new(),
            after_marker: false,
            at_boundary: true,
            has_given: [false; 2],
            call_count: 0,
            history: hashed.iter().fold(0, |hash, &token| mix(hash, token)),
        }
    }

    /// Whether the reply is over, and all that follows is dropped.
    pub fn is_done(&self) -> bool {
        matches!(self.part, Part::Done)
    }

    pub fn push(&mut self, piece: &str, rest: Rest) -> Reply {
        let mut held = mem::take(&mut self.held) + piece;
        let (mut text, mut reply) = (held.as_str(), Reply::default());
        loop {
            if self.after_marker {
                text = text.trim_start_matches(LINE_BREAKS);
                self.after_marker = text.is_empty();
            }
            let goes_on = match self.part {
                Part::Start(reasoning) => self.start(reasoning, &mut text, rest),
                Part::Reasoning { close } => self.reasoning(close, &mut text, rest, &mut reply),
                Part::Answer => self.answer(&mut text, rest, &mut reply),
                Part::Header => self.header(&mut text, rest, &mut reply),
                Part::Message { is_reasoning, is_new } => {
                    self.message(is_reasoning, is_new, &mut text, rest, &mut reply)
                }
                Part::Done => return reply,
            };
            if !goes_on {
                held.drain(..held.len() - text.len());
                self.held = held;
                return reply;
            }
        }
    }

    // Each of these five takes what it can from the front of `text`, and says whether to go on with what is left.

    fn start(&mut self, ReasoningFormat { style, opened }: ReasoningFormat, text: &mut &str, rest: Rest) -> bool {
        let inside = after(text, style.open);
        if inside == Err(Miss::Incomplete) && rest == Rest::MayFollow {
            return false;
        }
        *text = inside.unwrap_or(text);
        self.after_marker = opened || inside.is_ok();
        self.part = if self.after_marker { Part::Reasoning { close: style.close } } else { Part::Answer };
        true
    }

    fn reasoning(&mut self, close: &str, text: &mut &str, rest: Rest, reply: &mut Reply) -> bool {
        if let Some((reasoning, answer)) = text.split_once(close) {
            reply.reasoning += reasoning.trim_end_matches(LINE_BREAKS);
            (*text, self.part, self.after_marker) = (answer, Part::Answer, true);
            return true;
        }
        let certain = if rest == Rest::MayFollow { before_start_of(close, text) } else { *text };
        reply.reasoning += take(text, certain.trim_end_matches(LINE_BREAKS).len());
        false
    }

    fn answer(&mut self, text: &mut &str, rest: Rest, reply: &mut Reply) -> bool {
        let Some(format) = self.calls.clone() else {
            reply.text += mem::take(text);
            return false;
        };
        let (style, follows_call) = (format.style, self.at_boundary && self.call_count > 0);
        if style.bare && self.at_boundary {
            let body = after(text, ";").ok().filter(|_| follows_call).unwrap_or(text);
            match read_bare(&format.tools, body) {
                Ok((calls, left)) => {
                    *text = left;
                    self.add_calls(calls, format.parallel, reply);
                    return true;
                }
                Err(Miss::Incomplete) if rest == Rest::MayFollow => return false,
                Err(_) => {}
            }
        }

        let Some((before, body)) = text.split_once(style.open) else {
            let certain = match rest {
                Rest::MayFollow => before_start_of(style.open, text).trim_end(),
                _ if follows_call && text.trim_end().is_empty() => "",
                _ => *text,
            };
            self.add_text(take(text, certain.len()), reply);
            return false;
        };
        self.add_text(take(text, before.trim_end().len()), reply);
        match read_marked(&format, body, rest == Rest::Ended) {
            Ok((calls, left)) => {
                *text = left;
                self.add_calls(calls, format.parallel, reply);
            }
            Err(Miss::Incomplete) if rest == Rest::MayFollow => return false,
            Err(_) => self.add_text(take(text, text.len() - body.len()), reply),
        }
        true
    }

    fn header(&mut self, text: &mut &str, rest: Rest, reply: &mut Reply) -> bool {
        // The JSON of a call ends before its message does.
        match after(text, harmony::END) {
            Ok(left) => {
                *text = left;
                return true;
            }
            Err(Miss::Incomplete) if rest == Rest::MayFollow => return false,
            Err(_) => {}
        }
        let mut is_reasoning = false;
        match harmony::read_header(text) {
            Err(Miss::Incomplete) if rest == Rest::MayFollow || harmony::says_nothing(text) => return false,
            Err(_) => {}
            Ok((Header::Text, body)) => *text = body,
            Ok((Header::Reasoning, body)) => (*text, is_reasoning) = (body, true),
            Ok((Header::Call { name }, body)) => match (self.calls.clone(), json(body, "{")) {
                (Some(format), Ok((arguments, left))) => {
                    *text = left;
                    let call = Call { name: name.to_owned(), arguments: arguments.to_owned() };
                    self.add_calls(vec![call], format.parallel, reply);
                    return true;
                }
                (Some(_), Err(Miss::Incomplete)) if rest == Rest::MayFollow => return false,
                _ => {}
            },
        }
        self.part = Part::Message { is_reasoning, is_new: true };
        true
    }

    fn message(&mut self, is_reasoning: bool, is_new: bool, text: &mut &str, rest: Rest, reply: &mut Reply) -> bool {
        let end = text.find(harmony::END);
        let certain = if rest == Rest::MayFollow { before_start_of(harmony::END, text) } else { *text };
        let content = take(text, end.unwrap_or(certain.len()));
        if !content.is_empty() {
            let field = if is_reasoning { &mut reply.reasoning } else { &mut reply.text };
            let follows_another = mem::replace(&mut self.has_given[usize::from(is_reasoning)], true) && is_new;
            field.extend([if follows_another { "\n\n" } else { "" }, content]);
            self.part = Part::Message { is_reasoning, is_new: false };
        }
        if end.is_some() {
            self.part = Part::Header;
        }
        end.is_some()
    }

    fn add_text(&mut self, text: &str, reply: &mut Reply) {
        self.at_boundary &= text.is_empty();
        reply.text += text;
    }

    fn add_calls(&mut self, calls: Vec<Call>, parallel: bool, reply: &mut Reply) {
        self.at_boundary = true;
        for Call { name, arguments } in calls {
            self.history = name.chars().chain(arguments.chars()).map(u32::from).fold(self.history, mix);
            reply.tool_calls.push(ToolCall { index: self.call_count, id: call_id(self.history), name, arguments });
            self.call_count += 1;
            if !parallel {
                self.part = Part::Done;
                break;
            }
        }
    }
}

/// Cuts `length` bytes off the front of `text`.
fn take<'a>(text: &mut &'a str, length: usize) -> &'a str {
    let front;
    (front, *text) = text.split_at(length);
    front
}

/// `text` without its longest tail that more text could turn into `marker`, which is ASCII.
fn before_start_of<'a>(marker: &str, text: &'a str) -> &'a str {
    (1..marker.len()).rev().find_map(|length| text.strip_suffix(&marker[..length])).unwrap_or(text)
}

fn mix(hash: u64, value: u32) -> u64 {
    let product = (hash.wrapping_add(1) ^ u64::from(value)).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    product ^ (product >> 29)
}

/// Nine letters and digits, which is all that Mistral's templates accept.
fn call_id(hash: u64) -> String {
    const DIGITS: &[u8; 62] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    (0..9).map(|place| char::from(DIGITS[(hash / 62u64.pow(place) % 62) as usize])).collect()
}
