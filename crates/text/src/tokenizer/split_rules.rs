//! The rules that split text into words before byte-pair merging. GGUF stores only a rule's name.

use hotshoe_tensor::{Result, error};
use tokenizers::{
    OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer, PreTokenizerWrapper, SplitDelimiterBehavior,
    pre_tokenizers::{
        byte_level::ByteLevel,
        sequence::Sequence,
        split::{Split, SplitPattern},
    },
};

/// A way to split text, and the defaults that go with it.
pub(super) struct SplitRule {
    /// The values of `tokenizer.ggml.pre` that mean this rule.
    names: &'static [&'static str],
    /// Each pass cuts its matches out of the words that the one before left. A pass is a list of alternatives.
    passes: &'static [&'static [&'static str]],
    /// A word that is itself a token is not merged up from its bytes.
    pub whole_words_first: bool,
    /// Texts get a start token unless the file says otherwise.
    pub adds_bos: bool,
}

const CONTRACTION: &str = r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])";
const WORD: &str = r"[^\r\n\p{L}\p{N}]?\p{L}+";
const DIGIT: &str = r"\p{N}";
const THREE_DIGITS: &str = r"\p{N}{1,3}";
const SYMBOLS: &str = r" ?[^\s\p{L}\p{N}]+[\r\n]*";
const SYMBOLS_AND_SLASHES: &str = r" ?[^\s\p{L}\p{N}]+[\r\n/]*";
const LINE_BREAKS: &str = r"\s*[\r\n]+";
/// Leaves the last space of a run to the word that follows.
const SPACES: &str = r"\s+(?!\S)|\s+";
const CHINESE_AND_KANA: &str = r"[\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+";
/// From Samaritan to Chinese, and Hangul.
const DEEPSEEK_SCRIPTS: &str = r"[\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+";
/// The letters with case, less those that DeepSeek's list leaves out.
const DEEPSEEK_LETTERS: &str = concat!(
    r"\s?[\p{Lu}\p{Ll}\p{Lt}&&[^\x{560}-\x{588}\x{10C7}-\x{10FF}\x{1C80}-\x{1C8F}\x{2D00}-\x{2D2D}\x{A790}-\x{A7FF}",
    r"\x{AB30}-\x{AB68}\x{10570}-\x{105BC}\x{10D40}-\x{10D8F}\x{16E40}-\x{1DFFF}]]+",
);
const BLOOM_WORD: &str = r" ?[^\s()|.,!?…。，、\x{964}\x{6D4}\x{60C}]+";

/// A word that ends where lower case turns to upper case, followed by the pattern `$then`.
macro_rules! cased_word {
    ($then:literal) => {
        concat!(
            r"(?:[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
            r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)",
            $then
        )
    };
}
const CASED_WORD: &str = cased_word!("");
const CASED_WORD_AND_CONTRACTION: &str = cased_word!(r"(?:'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL]))?");

const GPT2: &[&str] = &[r"'(?:[stmd]|re|ve|ll)", r" ?\p{L}+", r" ?\p{N}+", r" ?[^\s\p{L}\p{N}]+", SPACES];
const LLAMA3: &[&str] = &[CONTRACTION, WORD, THREE_DIGITS, SYMBOLS, LINE_BREAKS, SPACES];
const QWEN2: &[&str] = &[CONTRACTION, WORD, DIGIT, SYMBOLS, LINE_BREAKS, SPACES];
const GPT4O: &[&str] = &[CASED_WORD_AND_CONTRACTION, THREE_DIGITS, SYMBOLS_AND_SLASHES, LINE_BREAKS, SPACES];
const DEEPSEEK3: &[&str] = &[
    r"[!-/:-@\[-`{-~][A-Za-z]+",
    r"[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+",
    r" ?[\p{P}\p{S}]+[\r\n]*",
    LINE_BREAKS,
    SPACES,
];

const RULES: &[SplitRule] = &[
    rule(&["default"], &[&[r"[\p{P}$+<=>^~|]+"], GPT2, &[r"\p{N}+"], &["[0-9]{3}"]]),
    rule(&["falcon"], &[&[r"[\p{P}$+<=>^~|`]+"], GPT2, &["[0-9]{3}"]]),
    rule(&["gpt-2", "phi-2", "mpt", "olmo", "jais", "gigachat", "a.x-4.0", "mellum", "exaone4", "trillion"], &[GPT2]),
    rule(&["granite-docling"], &[GPT2]),
    rule(&["smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"], &[&[DIGIT], GPT2]),
    rule(&["mellum2"], &[&[DIGIT], GPT2]),
    rule(&["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2", "jina-v5-nano"], &[LLAMA3])
        .whole_words_first()
        .adds_bos(),
    rule(&["dbrx", "smaug-bpe", "chatglm-bpe"], &[LLAMA3]),
    rule(&["glm4", "glm5"], &[LLAMA3]).whole_words_first(),
    rule(&["minicpm5"], &[&[THREE_DIGITS], LLAMA3]).whole_words_first(),
    rule(&["qwen2", "deepseek-r1-qwen", "stablelm2", "hunyuan", "solar-open", "megrez", "grok-2"], &[QWEN2]),
    rule(&["kormo", "f2llmv2", "domyn-edge"], &[QWEN2]),
    rule(&["laguna"], &[&[r"\n+"], QWEN2]),
    rule(&["ufakzeka"], &[&[WORD, DIGIT, SYMBOLS, LINE_BREAKS, SPACES]]),
    rule(&["bailingmoe", "bailingmoe2", "llada-moe"], &[&[CONTRACTION, WORD, DIGIT, SYMBOLS, r"\s*[\r\n]", SPACES]]),
    rule(&["seed-coder"], &[&[CONTRACTION, WORD, DIGIT, r" ?[^\s\p{L}\p{N}]+", LINE_BREAKS, SPACES]]),
    rule(
        &["qwen35"],
        &[&[
            CONTRACTION,
            r"[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+",
            DIGIT,
            r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*",
            LINE_BREAKS,
            SPACES,
        ]],
    ),
    rule(&["tekken", "pixtral"], &[&[CASED_WORD, DIGIT, SYMBOLS_AND_SLASHES, LINE_BREAKS, SPACES]])
        .whole_words_first()
        .adds_bos(),
    rule(&["gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"], &[GPT4O]),
    rule(&["inkling2", "granite-embed-multi-97m"], &[GPT4O]).whole_words_first(),
    rule(&["deepseek-coder"], &[&[r"[\r\n]"], &[r"\s?\p{L}+"], &[r"\s?\p{P}+"], &[DEEPSEEK_SCRIPTS], &[DIGIT]]),
    rule(
        &["deepseek-llm"],
        &[
            &[r"[\r\n]"],
            &[DEEPSEEK_LETTERS],
            &[r"\s?[!-/:-~！-／：-～‘-‟\x{3000}-。]+"],
            &[r"\s+\z"],
            &[DEEPSEEK_SCRIPTS],
            &[r"\p{N}+"],
        ],
    ),
    rule(&["deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"], &[&[THREE_DIGITS], &[CHINESE_AND_KANA], DEEPSEEK3]),
    rule(&["bloom", "poro-chat", "gpt3-finnish"], &[&[BLOOM_WORD]]),
    rule(&["viking"], &[&[BLOOM_WORD], &[DIGIT]]),
];

const fn rule(names: &'static [&'static str], passes: &'static [&'static [&'static str]]) -> SplitRule {
    SplitRule { names, passes, whole_words_first: false, adds_bos: false }
}

impl SplitRule {
    const fn whole_words_first(self) -> Self {
        Self { whole_words_first: true, ..self }
    }

    const fn adds_bos(self) -> Self {
        Self { adds_bos: true, ..self }
    }

    /// An unknown name is refused: any other rule would give plausible but wrong tokens.
    pub fn named(name: &str) -> Result<&'static Self> {
        RULES.iter().find(|rule| rule.names.contains(&name)).ok_or_else(|| {
            let mut known: Vec<_> = RULES.iter().flat_map(|rule| rule.names).copied().collect();
            known.sort_unstable();
            error!(
                Unsupported,
                "unknown pre-tokenizer {name:?} in tokenizer.ggml.pre; load the model's Hugging Face folder instead. \
                 The known ones are {}",
                known.join(", ")
            )
        })
    }

    /// The name of the first rule that cuts each of `probes` into the same words as `theirs`.
    pub fn like(
        theirs: Option<&PreTokenizerWrapper>,
        whole_words_first: bool,
        probes: &[String],
    ) -> Option<&'static str> {
        let words = |pre_tokenizer: &PreTokenizerWrapper, text: &str| {
            let mut split = PreTokenizedString::from(text);
            pre_tokenizer.pre_tokenize(&mut split).ok()?;
            let words = split.get_splits(OffsetReferential::Normalized, OffsetType::None);
            Some(Vec::from_iter(words.into_iter().map(|(word, ..)| word.to_owned())))
        };
        let theirs = theirs?;
        let agrees = |ours| probes.iter().all(|probe| words(&ours, probe) == words(theirs, probe));
        let mut candidates = RULES.iter().filter(|rule| rule.whole_words_first == whole_words_first);
        candidates.find(|rule| rule.pre_tokenizer().is_ok_and(agrees)).map(|rule| rule.names[0])
    }

    /// The passes, followed by the change to GPT-2's byte alphabet.
    pub fn pre_tokenizer(&self) -> tokenizers::Result<PreTokenizerWrapper> {
        let mut steps = Vec::new();
        for alternatives in self.passes {
            let pattern = SplitPattern::Regex(alternatives.join("|"));
            steps.push(Split::new(pattern, SplitDelimiterBehavior::Isolated, false)?.into());
        }
        steps.push(ByteLevel::default().add_prefix_space(false).use_regex(false).into());
        Ok(Sequence::new(steps).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tokenizer::export::probes;

    fn words(name: &str, text: &'static str) -> Vec<&'static str> {
        let mut split = PreTokenizedString::from(text);
        SplitRule::named(name).unwrap().pre_tokenizer().unwrap().pre_tokenize(&mut split).unwrap();
        let words = split.get_splits(OffsetReferential::Original, OffsetType::Byte);
        words.iter().map(|&(_, (start, end), _)| &text[start..end]).collect()
    }

    #[test]
    fn every_name_has_one_rule_and_it_loses_no_text() {
        let text = "It's  CamelCase,\r\n\n 1234567 über 你好/ ";
        for rule in RULES {
            for name in rule.names {
                assert_eq!(SplitRule::named(name).unwrap().names, rule.names, "{name} is listed twice");
            }
            assert_eq!(words(rule.names[0], text).concat(), text);
        }
    }

    #[test]
    fn the_probes_tell_the_rules_apart() {
        let probes = probes();
        for rule in RULES {
            let found = SplitRule::like(rule.pre_tokenizer().ok().as_ref(), rule.whole_words_first, &probes).unwrap();
            // This one spells Qwen2's rule another way.
            let wanted = if rule.names[0] == "bailingmoe" { SplitRule::named("qwen2").unwrap() } else { rule };
            assert_eq!(
                SplitRule::named(found).unwrap().passes,
                wanted.passes,
                "{} is taken for {found}",
                rule.names[0]
            );
        }
    }

    #[test]
    fn the_name_decides_the_split() {
        let text = "IT'S aB  1234";
        assert_eq!(words("gpt-2", text), ["IT", "'", "S", " aB", " ", " 1234"]);
        assert_eq!(words("smollm", text), ["IT", "'", "S", " aB", "  ", "1", "2", "3", "4"]);
        assert_eq!(words("llama-bpe", text), ["IT", "'S", " aB", " ", " ", "123", "4"]);
        assert_eq!(words("qwen2", text), ["IT", "'S", " aB", " ", " ", "1", "2", "3", "4"]);
        assert_eq!(words("gpt-4o", text), ["IT'S", " a", "B", " ", " ", "123", "4"]);
        assert_eq!(words("tekken", text), ["IT", "'S", " a", "B", " ", " ", "1", "2", "3", "4"]);
    }
}
