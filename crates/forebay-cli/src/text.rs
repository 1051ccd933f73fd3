//! Text as people save and type it: in several encodings, and with slips in names.

use std::io::{self, BufRead, BufReader, Chain, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

/// How many bytes are decoded at a time.
const CHUNK: usize = 32 << 10;
/// The longest byte order mark that an [`Encoding`] has.
const LONGEST_MARK: u64 = 3;
/// The share of two words that must match for one to be suggested for the other.
const LEAST_LIKENESS: f64 = 0.6;

/// Reads UTF-8, or UTF-16 that starts with a byte order mark, as UTF-8 without the mark.
///
/// A byte that is wrong in its encoding is an [`io::ErrorKind::InvalidData`] error. It comes after
/// all the text before it, so a caller that counts lines can name the line.
pub(crate) fn decode(source: impl Read) -> impl BufRead {
    Decoded {
        source: BufReader::with_capacity(CHUNK, Cursor::new(Vec::new()).chain(source)),
        decoder: None,
        text: Cursor::new(Vec::new()),
        end: None,
    }
}

/// The candidate that `word` is most likely a slip for, if any is close.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let word = plain(word);
    let likeness = |name| strsim::normalized_damerau_levenshtein(&word, &plain(name));
    let scored = candidates.into_iter().map(|name| (likeness(name), name));
    let close = scored.filter(|&(likeness, _)| likeness >= LEAST_LIKENESS);
    close.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, name)| name)
}

struct Decoded<R> {
    /// The first bytes, put back after a look at them, and then the rest.
    source: BufReader<Chain<Cursor<Vec<u8>>, R>>,
    decoder: Option<Decoder>,
    text: Cursor<Vec<u8>>,
    end: Option<End>,
}

enum End {
    Clean,
    Malformed(&'static str),
}

impl<R: Read> Decoded<R> {
    fn choose_decoder(&mut self) -> io::Result<Decoder> {
        let (start, rest) = self.source.get_mut().get_mut();
        let missing = LONGEST_MARK - start.get_ref().len() as u64;
        rest.take(missing).read_to_end(start.get_mut())?;
        let marked = Encoding::for_bom(start.get_ref());
        if marked.is_none() && start.get_ref().contains(&0) {
            self.end = Some(End::Malformed(
                "the text is binary, or UTF-16 with no byte order mark; save it as UTF-8",
            ));
        }
        Ok(marked.map_or(UTF_8, |(encoding, _)| encoding).new_decoder_with_bom_removal())
    }

    fn decode_chunk(&mut self) -> io::Result<()> {
        let Some(decoder) = &mut self.decoder else {
            self.decoder = Some(self.choose_decoder()?);
            return Ok(());
        };
        let bytes = self.source.fill_buf()?;
        let is_last = bytes.is_empty();
        self.text.set_position(0);
        let text = self.text.get_mut();
        text.resize(CHUNK, 0);
        let (result, read, written) =
            decoder.decode_to_utf8_without_replacement(bytes, text, is_last);
        text.truncate(written);
        self.source.consume(read);
        self.end = match result {
            DecoderResult::Malformed(..) if decoder.encoding() == UTF_8 => {
                Some(End::Malformed("the text is not UTF-8; save it as UTF-8"))
            }
            DecoderResult::Malformed(..) => {
                Some(End::Malformed("the text is damaged UTF-16; save it again, as UTF-8"))
            }
            DecoderResult::InputEmpty if is_last => Some(End::Clean),
            DecoderResult::InputEmpty | DecoderResult::OutputFull => None,
        };
        Ok(())
    }
}

impl<R: Read> BufRead for Decoded<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.text.fill_buf()?.is_empty() {
            match self.end {
                None => self.decode_chunk()?,
                Some(End::Clean) => break,
                Some(End::Malformed(why)) => {
                    return Err(io::Error::new(io::ErrorKind::InvalidData, why));
                }
            }
        }
        self.text.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.text.consume(amount);
    }
}

impl<R: Read> Read for Decoded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.text.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives a byte at a time, as a slow pipe may.
    struct Drip<'a>(&'a [u8]);

    impl Read for Drip<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.by_ref().take(1).read(buffer)
        }
    }

    fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    }

    #[test]
    fn each_encoding_gives_the_same_text_however_it_arrives() {
        for text in [String::new(), "a".into(), "é語🦀\r\n".repeat(5_000)] {
            let marked = format!("\u{feff}{text}");
            for bytes in [
                text.clone().into_bytes(),
                marked.clone().into_bytes(),
                utf16(&marked, u16::to_le_bytes),
                utf16(&marked, u16::to_be_bytes),
            ] {
                assert_eq!(io::read_to_string(decode(&bytes[..])).unwrap(), text);
                assert_eq!(io::read_to_string(decode(Drip(&bytes))).unwrap(), text);
            }
        }
    }

    #[test]
    fn a_wrong_byte_is_an_error_on_its_own_line() {
        let start = utf16("\u{feff}one\n", u16::to_le_bytes);
        for (bytes, cause) in [
            (b"one\ncaf\xe9\n".to_vec(), "not UTF-8"),
            (b"one\n\xc3".to_vec(), "not UTF-8"),
            ([&start[..], b"\x00\xd8a\x00"].concat(), "damaged UTF-16"),
            ([&start[..], b"a"].concat(), "damaged UTF-16"),
        ] {
            let mut lines = decode(&bytes[..]).lines();
            assert_eq!(lines.next().unwrap().unwrap(), "one");
            let error = lines.next().unwrap().unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn utf16_without_its_mark_is_named() {
        for bytes in [utf16("one", u16::to_le_bytes), utf16("one", u16::to_be_bytes)] {
            let error = io::read_to_string(decode(&bytes[..])).unwrap_err();
            assert!(error.to_string().contains("no byte order mark"), "{error}");
        }
    }

    #[test]
    fn only_a_close_name_is_suggested() {
        let names = ["kind", "queue", "max_attempts", "database-url", "redis-url"];
        for (word, expected) in [
            ("knid", Some("kind")),
            ("maxAttempts", Some("max_attempts")),
            ("REDIS_URL", Some("redis-url")),
            ("database", Some("database-url")),
            ("colour", None),
            ("", None),
        ] {
            assert_eq!(nearest(word, names), expected, "{word}");
        }
    }
}
