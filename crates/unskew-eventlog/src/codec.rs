//! Decompresses an event log, choosing the codec by the stream's first bytes.
//!
//! Spark's lz4, snappy and lzf use the block framings of Java libraries, which the usual frame decoders reject:
//!
//! ```text
//! lz4     "LZ4Block" | token | stored u32le | original u32le | checksum u32le | data      (repeated)
//! snappy  82 "SNAPPY" 00 | 8 bytes of versions,  then  stored u32be | data                (repeated)
//! lzf     "ZV" 00 | length u16be | raw    or    "ZV" 01 | stored u16be | original u16be | data
//! ```

use std::io::{self, BufRead, BufReader, Cursor, Read};

const LZ4_MAGIC: &[u8] = b"LZ4Block";
const SNAPPY_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The most bytes that a compressed block may claim, which is lz4-java's largest block. Spark writes blocks of 32 KiB.
const MAX_BLOCK: usize = 32 << 20;

pub fn decode<'a>(mut input: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    let mut magic = Vec::new();
    input.by_ref().take(8).read_to_end(&mut magic)?;
    let input = BufReader::with_capacity(1 << 16, Cursor::new(magic.clone()).chain(input));
    let framed = |input, next_block| Box::new(Framed { input, next_block, block: Cursor::default() });
    Ok(match &magic[..] {
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(input)?)
        }
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(input)),
        LZ4_MAGIC => framed(input, lz4_block as NextBlock),
        SNAPPY_MAGIC => framed(input, snappy_block),
        [b'Z', b'V', 0 | 1, ..] => framed(input, lzf_block),
        _ => Box::new(input),
    })
}

type NextBlock = fn(&mut dyn Read) -> io::Result<Vec<u8>>;

struct Framed<R> {
    input: R,
    next_block: NextBlock,
    block: Cursor<Vec<u8>>,
}

impl<R: BufRead> Read for Framed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.fill_buf()?.is_empty() && !self.input.fill_buf()?.is_empty() {
            self.block = Cursor::new((self.next_block)(&mut self.input)?);
        }
        self.block.read(buffer)
    }
}

fn corrupt(what: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what.to_string())
}

fn array<const N: usize>(input: &mut dyn Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn plausible(length: usize) -> io::Result<usize> {
    if length > MAX_BLOCK { Err(corrupt("a compressed block claims to be over 32 MiB")) } else { Ok(length) }
}

fn stored(input: &mut dyn Read, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; plausible(length)?];
    input.read_exact(&mut bytes).map(|()| bytes)
}

fn lz4_block(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    if array::<8>(input)? != LZ4_MAGIC {
        return Err(corrupt("an lz4 block has no header"));
    }
    let [token] = array(input)?;
    let mut word = || array(input).map(u32::from_le_bytes);
    let (length, original, checksum) = (word()? as usize, word()? as usize, word()?);
    let mut block = stored(input, length)?;
    if token & 0xf0 == 0x20 {
        block = lz4_flex::block::decompress(&block, plausible(original)?).map_err(corrupt)?;
    }
    let intact = block.is_empty() || twox_hash::XxHash32::oneshot(0x9747_b28c, &block) & 0x0fff_ffff == checksum;
    if intact { Ok(block) } else { Err(corrupt("an lz4 block fails its checksum")) }
}

fn snappy_block(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    let length = array::<4>(input)?;
    if SNAPPY_MAGIC.starts_with(&length) {
        return array::<12>(input).map(|_| Vec::new());
    }
    let block = stored(input, u32::from_be_bytes(length) as usize)?;
    plausible(snap::raw::decompress_len(&block).map_err(corrupt)?)?;
    snap::raw::Decoder::new().decompress_vec(&block).map_err(corrupt)
}

fn lzf_block(input: &mut dyn Read) -> io::Result<Vec<u8>> {
    let [b'Z', b'V', kind @ (0 | 1), high, low] = array(input)? else {
        return Err(corrupt("an lzf chunk has no header"));
    };
    let length = u16::from_be_bytes([high, low]).into();
    if kind == 0 {
        return stored(input, length);
    }
    let original = u16::from_be_bytes(array(input)?).into();
    lzf::decompress(&stored(input, length)?, original).map_err(corrupt)
}
