//! Text from a file or stdin, the same with or without a byte-order mark and with either line ending.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, Read},
    mem,
    path::{Path, PathBuf},
};

use hotshoe::{Error, ErrorKind, Result};

const BLOCK_BYTES: u64 = 1 << 16;
const MAX_FLAG_BYTES: usize = 1 << 20;
/// Far more than any context holds, and little enough that a wrong file is refused at once.
pub const MAX_TEXT_BYTES: usize = 16 << 20;

pub struct TextReader {
    name: PathBuf,
    source: Box<dyn Read>,
    /// The end of the last block, where it may be part of a character or of a CRLF.
    held: Vec<u8>,
    /// The bytes before `held`.
    offset: usize,
}

impl TextReader {
    /// No path, or `-`, is stdin.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        Ok(match path.filter(|path| *path != "-") {
            Some(path) => Self::new(path, File::open(path).map_err(|error| Error::io(path, error))?),
            None => Self::new(Path::new("standard input"), io::stdin()),
        })
    }

    pub fn new(name: &Path, source: impl Read + 'static) -> Self {
        Self { name: name.into(), source: Box::new(source), held: Vec::new(), offset: 0 }
    }

    pub fn name(&self) -> &Path {
        &self.name
    }

    /// Appends about 64 KiB to `text`, and tells whether there may be more.
    pub fn read_block(&mut self, text: &mut String) -> Result<bool> {
        let read = self.source.by_ref().take(BLOCK_BYTES).read_to_end(&mut self.held);
        let more = read.map_err(|error| Error::io(&self.name, error))? as u64 == BLOCK_BYTES;
        let mut valid = self.held.utf8_chunks().next().map_or("", |chunk| chunk.valid());
        if str::from_utf8(&self.held[valid.len()..]).is_err_and(|error| !more || error.error_len().is_some()) {
            let (name, offset) = (self.name.display(), self.offset + valid.len());
            let message = format!("{name}: the byte at offset {offset} is not UTF-8; save the text as UTF-8");
            return Err(Error::new(ErrorKind::Malformed, message));
        }
        if more {
            valid = valid.strip_suffix('\r').unwrap_or(valid);
        }
        let block = valid.strip_prefix('\u{feff}').filter(|_| self.offset == 0).unwrap_or(valid);
        text.push_str(&block.replace("\r\n", "\n"));
        self.offset += self.held.drain(..valid.len()).len();
        Ok(more)
    }
}

/// Reads a text as lines, without their endings: LF, CRLF or CR. An empty one counts.
pub struct LineReader {
    reader: TextReader,
    lines: VecDeque<String>,
    /// The start of the line after those, unless the text has ended.
    unfinished: Option<String>,
}

impl LineReader {
    /// No path, or `-`, is stdin.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        TextReader::open(path).map(Self::new)
    }

    fn new(reader: TextReader) -> Self {
        Self { reader, lines: VecDeque::new(), unfinished: Some(String::new()) }
    }

    pub fn name(&self) -> &Path {
        self.reader.name()
    }

    /// The next `count` lines, or those that are left.
    pub fn read(&mut self, count: usize) -> Result<Vec<String>> {
        while let Some(mut line) = self.unfinished.take_if(|_| self.lines.len() < count) {
            let mut block = String::new();
            let more = self.reader.read_block(&mut block)?;
            for piece in block.split_inclusive(['\n', '\r']) {
                line += piece;
                if line.len() > MAX_TEXT_BYTES {
                    let message = format!("{} has a line of over {MAX_TEXT_BYTES} bytes", self.name().display());
                    return Err(Error::new(ErrorKind::InvalidArgument, message));
                }
                if piece.ends_with(['\n', '\r']) {
                    line.pop();
                    self.lines.push_back(mem::take(&mut line));
                }
            }
            match more {
                true => self.unfinished = Some(line),
                false => self.lines.extend(Some(line).filter(|last| !last.is_empty())),
            }
        }
        Ok(self.lines.drain(..count.min(self.lines.len())).collect())
    }
}

/// The value of a flag, or the text of the file that it names after an `@`.
pub fn text_or_file(value: &str) -> Result<String> {
    let Some(path) = value.strip_prefix('@').map(Path::new) else { return Ok(value.to_owned()) };
    let (mut reader, mut text) = (TextReader::open(Some(path))?, String::new());
    while reader.read_block(&mut text)? {
        if text.len() > MAX_FLAG_BYTES {
            let message = format!("{} holds over {MAX_FLAG_BYTES} bytes, which is too long for a flag", path.display());
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: impl Into<Vec<u8>>) -> Result<String> {
        let (mut reader, mut text) = (TextReader::new(Path::new("t"), io::Cursor::new(bytes.into())), String::new());
        while reader.read_block(&mut text)? {}
        Ok(text)
    }

    #[test]
    fn a_block_may_end_anywhere() {
        for padding in BLOCK_BYTES as usize - 20..=BLOCK_BYTES as usize {
            let clean = "a".repeat(padding) + "\n🦀\u{feff}é\r.\n";
            assert!(read(format!("\u{feff}{}", clean.replace('\n', "\r\n"))).unwrap() == clean, "{padding}");
        }
    }

    #[test]
    fn lines_are_the_same_however_many_are_read_at_a_time() {
        let lines = Vec::from_iter((1..900).map(|number| "é".repeat(number * number % 500)));
        for (count, ending, last) in [(1, "\n", ""), (7, "\r\n", "\r\n"), (5000, "\r", "\r")] {
            let text = io::Cursor::new(lines.join(ending) + last);
            let mut reader = LineReader::new(TextReader::new(Path::new("t"), text));
            assert!(lines.chunks(count).all(|wanted| reader.read(count).unwrap() == wanted), "{count}");
            assert!(reader.read(count).unwrap().is_empty());
        }
    }

    #[test]
    fn other_encodings_are_refused_with_the_place() {
        for bytes in [&b"caf\xe9 au lait"[..], b"caf\xc3"] {
            assert!(read(bytes).unwrap_err().to_string().starts_with("t: the byte at offset 3 is not UTF-8"));
        }
    }
}
