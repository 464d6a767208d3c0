//! Spark's Murmur3, which places rows in shuffle partitions.
//!
//! Spark's variant differs from the stock x86_32 in its tail: each leftover byte is sign-extended and mixed as a whole
//! word. The columns of a key are chained, each hash seeding the next, and a NULL leaves the hash as it was.

/// The seed of a key's first column.
pub const SEED: u32 = 42;

#[inline]
fn mix(hash: u32, word: u32) -> u32 {
    let word = word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    (hash ^ word).rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64)
}

#[inline]
fn finish(hash: u32, length: usize) -> u32 {
    let hash = hash ^ length as u32;
    let hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    let hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    hash ^ (hash >> 16)
}

/// Hashes a boolean, a date, or an integer of up to 32 bits.
#[inline]
pub fn int(value: i32, seed: u32) -> u32 {
    finish(mix(seed, value as u32), 4)
}

/// Hashes a bigint, or a timestamp in microseconds.
#[inline]
pub fn long(value: i64, seed: u32) -> u32 {
    finish(mix(mix(seed, value as u32), (value >> 32) as u32), 8)
}

#[inline]
pub fn bytes(value: &[u8], seed: u32) -> u32 {
    let (words, tail) = value.as_chunks::<4>();
    let hash = words.iter().fold(seed, |hash, word| mix(hash, u32::from_le_bytes(*word)));
    finish(tail.iter().fold(hash, |hash, byte| mix(hash, *byte as i8 as u32)), value.len())
}

/// Hashes a float. Adding zero turns -0.0 into 0.0, and every NaN hashes as Java's canonical NaN.
#[inline]
pub fn float(value: f32, seed: u32) -> u32 {
    int(if value.is_nan() { 0x7fc0_0000 } else { (value + 0.0).to_bits() as i32 }, seed)
}

#[inline]
pub fn double(value: f64, seed: u32) -> u32 {
    long(if value.is_nan() { 0x7ff8 << 48 } else { (value + 0.0).to_bits() as i64 }, seed)
}

/// A decimal declared with up to this many digits hashes as a bigint, and a wider one as bytes.
pub const MAX_LONG_DIGITS: u8 = 18;

pub fn decimal(unscaled: i128, precision: u8, seed: u32) -> u32 {
    if precision <= MAX_LONG_DIGITS {
        return long(unscaled as i64, seed);
    }
    bytes(&unscaled.to_be_bytes()[redundant_bytes(unscaled)..], seed)
}

/// The number of leading bytes of `unscaled` that only repeat its sign, which Java's `BigInteger.toByteArray` omits.
pub fn redundant_bytes(unscaled: i128) -> usize {
    let sign_bits = if unscaled < 0 { unscaled.leading_ones() } else { unscaled.leading_zeros() };
    (sign_bits as usize - 1) / 8
}

#[inline]
pub fn partition(hash: u32, partitions: usize) -> usize {
    (hash as i32).rem_euclid(partitions as i32) as usize
}
