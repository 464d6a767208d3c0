//! Decompresses one file of an event log, and cuts it into blocks of whole lines.
//!
//! Only one thread at a time decompresses a file, so a compressed log is read more slowly than a plain log.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::{Error, codec};

const MAX_LINE: usize = 256 << 20;
/// The most times that a file may grow when it is decompressed, once it is past `ALWAYS_ALLOWED_BYTES`. Real logs grow
/// up to about a hundredfold.
const MAX_EXPANSION: u64 = 1000;
const ALWAYS_ALLOWED_BYTES: u64 = 512 << 20;
/// The usual size of a block in bytes. It is small enough that a block is still in the cache when it is parsed.
const BLOCK: usize = 256 << 10;

pub struct Blocks<'a> {
    text: Box<dyn Read + Send + 'a>,
    source: Arc<InputState>,
    packed_bytes: Option<u64>,
    unpacked_bytes: u64,
    /// The start of an unfinished line: the bytes after the last line break that has been read.
    open_line: Vec<u8>,
    stop: Option<StopReason>,
}

enum StopReason {
    End,
    Damage(io::Error),
    LongLine,
    Failure(Error),
}

pub struct FileEnd {
    /// The bytes after the file's last line break, which may be a line that was cut short.
    pub last_line: Vec<u8>,
    pub damage: Option<io::Error>,
}

/// How many bytes the underlying reader gave, and whether it failed. A failure of the reader is an error, whereas
/// damage in its bytes is only a warning.
#[derive(Default)]
struct InputState {
    bytes: AtomicU64,
    failed: AtomicBool,
}

struct TrackedInput<R>(R, Arc<InputState>);

impl<R: Read> Read for TrackedInput<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read(buffer).inspect_err(|_| self.1.failed.store(true, Relaxed))?;
        self.1.bytes.fetch_add(read as u64, Relaxed);
        Ok(read)
    }
}

impl<'a> Blocks<'a> {
    /// Opens a file of a log. `packed_bytes` is the file's compressed size in an archive, if it is in one.
    pub fn open(input: &'a mut (dyn Read + Send), packed_bytes: Option<u64>) -> io::Result<Self> {
        let source = Arc::<InputState>::default();
        let decoded = codec::decode(TrackedInput(input, source.clone()))?;
        let text = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(decoded);
        Ok(Self { text: Box::new(text), source, packed_bytes, unpacked_bytes: 0, open_line: Vec::new(), stop: None })
    }

    /// Puts the next block at the start of a buffer, and returns its length, or `None` if no whole line is left.
    pub fn fill(&mut self, buffer: &mut Vec<u8>) -> Option<usize> {
        let (mut filled, mut whole) = (self.open_line.len(), 0);
        buffer.resize(buffer.len().max(filled), 0);
        buffer[..filled].copy_from_slice(&self.open_line);
        while self.stop.is_none() && (whole == 0 || filled < BLOCK) {
            let room = if filled < BLOCK { BLOCK } else { filled + BLOCK };
            buffer.resize(buffer.len().max(room), 0);
            let read = self.read(&mut buffer[filled..room]);
            whole = memchr::memrchr(b'\n', &buffer[filled..filled + read]).map_or(whole, |at| filled + at + 1);
            filled += read;
            if filled - whole > MAX_LINE {
                (self.stop, filled) = (Some(StopReason::LongLine), whole);
            }
        }
        self.open_line.clear();
        self.open_line.extend_from_slice(&buffer[whole..filled]);
        (whole > 0).then_some(whole)
    }

    fn read(&mut self, buffer: &mut [u8]) -> usize {
        let read = self.text.read(buffer);
        let length = read.as_ref().map_or(0, |length| *length);
        self.unpacked_bytes += length as u64;
        let stored = self.packed_bytes.unwrap_or(self.source.bytes.load(Relaxed));
        self.stop = match read {
            Ok(0) => Some(StopReason::End),
            Ok(_) if self.unpacked_bytes > ALWAYS_ALLOWED_BYTES.max(stored.saturating_mul(MAX_EXPANSION)) => {
                Some(StopReason::Failure(Error::ExpandsTooFar))
            }
            Ok(_) => None,
            Err(error) if self.source.failed.load(Relaxed) => Some(StopReason::Failure(error.into())),
            Err(error) => Some(StopReason::Damage(error)),
        };
        length
    }

    /// Returns how the file ended. `line` is the number of the line after the last block, for use in an error.
    pub fn finish(self, line: u64) -> Result<FileEnd, Error> {
        match self.stop {
            Some(StopReason::Failure(error)) => Err(error),
            Some(StopReason::LongLine) => Err(Error::LineTooLong(line)),
            Some(StopReason::Damage(error)) => Ok(FileEnd { last_line: self.open_line, damage: Some(error) }),
            Some(StopReason::End) | None => Ok(FileEnd { last_line: self.open_line, damage: None }),
        }
    }
}
