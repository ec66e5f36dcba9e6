//! Text that comes from users' files, and text that goes into messages.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::Error;

/// Reads UTF-8, or the encoding that a byte order mark names. `remedy` says what the file should be.
pub fn read_text(path: &Path, max_mebibytes: u64, remedy: &str) -> Result<String, Error> {
    let text = read_bytes(path, max_mebibytes).and_then(decode);
    text.map_err(|cause| Error::in_file(path, format_args!("{cause}; {remedy}")))
}

pub fn read_bytes(path: &Path, max_mebibytes: u64) -> Result<Vec<u8>, String> {
    let max_bytes = max_mebibytes << 20;
    let read = || {
        let (file, mut bytes) = (File::open(path)?, Vec::new());
        // A pipe has no length to check beforehand.
        let fits = file.metadata()?.len() <= max_bytes
            && file.take(max_bytes + 1).read_to_end(&mut bytes)? as u64 <= max_bytes;
        std::io::Result::Ok(fits.then_some(bytes))
    };
    let bytes = read().map_err(|error| error.to_string())?;
    bytes.ok_or_else(|| format!("larger than the limit of {max_mebibytes} MiB"))
}

pub fn decode(bytes: Vec<u8>) -> Result<String, String> {
    let text = match encoding_rs::Encoding::for_bom(&bytes) {
        None => String::from_utf8(bytes).ok(),
        Some((encoding, mark)) => encoding
            .decode_without_bom_handling_and_without_replacement(&bytes[mark..])
            .map(String::from),
    };
    text.ok_or_else(|| "not UTF-8 text".to_owned())
}

/// Undoes a conversion of a script or a diff to Windows line endings, which shows in its first line.
/// In any other, a carriage return is there on purpose.
pub fn with_unix_lines(text: String) -> String {
    match text.split_once('\n') {
        Some((first, _)) if first.ends_with('\r') => text.replace("\r\n", "\n"),
        _ => text,
    }
}

/// The start of `text`, on one line.
pub fn excerpt(text: &str) -> String {
    const MAX_CHARS: usize = 300;
    let mut characters = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
    let start: String = characters.by_ref().skip(1).take(MAX_CHARS).collect();
    if characters.next().is_some() { start + "..." } else { start }
}

/// `text` without its middle, if it is longer than `max_bytes`.
pub fn abridged(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    let start = text.floor_char_boundary(max_bytes / 2);
    let end = text.ceil_char_boundary(text.len() - max_bytes / 2);
    format!("{}\n[{} bytes left out]\n{}", &text[..start], end - start, &text[end..])
}
