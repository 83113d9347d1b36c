//! The tokens that are known to end a turn. A model's files often do not name the one that its chats use.

pub(super) const TURN_ENDS: &[&str] = &[
    "<|im_end|>",
    "<|eot_id|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|end|>",
    "<|return|>",
    "<|call|>",
    "<|flush|>",
    "<|calls|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<turn|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
];

/// These end a turn too, but only as control tokens: some vocabularies learnt them as ordinary text.
pub(super) const TURN_ENDS_IF_CONTROL: &[&str] = &["</s>", "<eos>", "<EOT>", "[EOT]", "[EOS]"];

/// Whether `token` only ends one message within a turn, in a vocabulary that `has` another token for the turn's end.
pub(super) fn only_ends_a_message(token: &str, has: impl Fn(&str) -> bool) -> bool {
    token == "<|end|>" && (has("<|return|>") || has("<|flush|>"))
}
