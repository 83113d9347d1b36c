//! The tokenizer classes of `transformers`. A class holds what a folder's files leave unsaid.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Bert,
    MpNet,
    Gpt2,
    Qwen2,
    /// BART's too.
    Roberta,
    Whisper,
    Llama,
    T5,
    XlmRoberta,
    Nllb,
    M2M100,
    Marian,
    /// One that `tokenizer.json` must describe in full.
    Other,
}

impl Class {
    /// The class that `tokenizer_class` names.
    pub fn named(name: &str) -> Self {
        match name.trim_end_matches("Fast").trim_end_matches("Tokenizer") {
            "Bert" | "DistilBert" | "Electra" => Self::Bert,
            "MPNet" => Self::MpNet,
            "GPT2" => Self::Gpt2,
            "Qwen2" => Self::Qwen2,
            "Roberta" | "Bart" => Self::Roberta,
            "Whisper" => Self::Whisper,
            "Llama" => Self::Llama,
            "T5" | "MT5" => Self::T5,
            "XLMRoberta" => Self::XlmRoberta,
            "Nllb" => Self::Nllb,
            "M2M100" => Self::M2M100,
            "Marian" => Self::Marian,
            _ => Self::Other,
        }
    }

    /// The class of a model that names none.
    pub fn of_model(model_type: &str) -> Self {
        match model_type {
            "bert" | "distilbert" | "electra" => Self::Bert,
            "mpnet" => Self::MpNet,
            "gpt2" => Self::Gpt2,
            "qwen2" | "qwen3" => Self::Qwen2,
            "roberta" | "bart" => Self::Roberta,
            "whisper" => Self::Whisper,
            "t5" | "mt5" => Self::T5,
            "xlm-roberta" => Self::XlmRoberta,
            "m2m_100" => Self::M2M100,
            "marian" => Self::Marian,
            _ => Self::Other,
        }
    }

    /// The token that the class uses for `name`, such as `eos_token`, when the config has no such key.
    pub fn default_token(self, name: &str) -> Option<&'static str> {
        use Class::*;
        Some(match (self, name.strip_suffix("_token")?) {
            (Gpt2 | Whisper, "bos" | "eos" | "unk") | (Qwen2, "eos" | "unk" | "pad") => "<|endoftext|>",
            (Gpt2 | Whisper | Qwen2 | Other, _) => return None,
            (Bert | MpNet, "unk") => "[UNK]",
            (Bert, "sep") => "[SEP]",
            (Bert, "pad") => "[PAD]",
            (Bert, "cls") => "[CLS]",
            (Bert, "mask") => "[MASK]",
            (Bert, _) | (Llama, "pad") | (T5 | Marian, "bos") => return None,
            (_, "bos") | (MpNet | Roberta | XlmRoberta | Nllb, "cls") => "<s>",
            (_, "eos") | (MpNet | Roberta | XlmRoberta | Nllb | M2M100, "sep") => "</s>",
            (_, "unk") => "<unk>",
            (_, "pad") => "<pad>",
            (MpNet | Roberta | XlmRoberta | Nllb, "mask") => "<mask>",
            _ => return None,
        })
    }
}
