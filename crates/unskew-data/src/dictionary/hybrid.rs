//! Decodes Parquet's hybrid of run-length encoding and bit packing, which holds dictionary indices and NULL flags.
//!
//! ```text
//! varint (count << 1)     | value, in whole bytes            a run
//! varint (groups << 1 | 1) | groups x 8 values of `width` bits  packed
//! ```

/// The number of values that `decode` hands on at a time. A batch of this size stays in the first-level cache.
const BATCH: usize = 2048;

/// Decodes `count` values of `width` bits, and passes them to `take` in batches. Returns `None` if the data is damaged
/// or `take` refuses a batch.
pub fn decode(data: &[u8], width: u8, count: usize, take: &mut dyn FnMut(&[u32]) -> Option<()>) -> Option<()> {
    macro_rules! by_width {
        ($($width:literal)*) => { match width { $($width => decode_width::<$width>(data, count, take),)* _ => None } };
    }
    by_width!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32)
}

/// Returns the repeated value, if the data starts with a run of at least `count` values. A column without NULLs stores
/// its NULL flags as one such run.
pub fn constant(mut data: &[u8], count: usize) -> Option<u8> {
    let header = varint(&mut data)?;
    (header & 1 == 0 && header >> 1 >= count).then(|| data.first().copied())?
}

#[inline]
fn varint(data: &mut &[u8]) -> Option<usize> {
    let mut value = 0;
    for shift in [0, 7, 14, 21, 28] {
        let byte = *data.split_off_first()?;
        value |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn decode_width<const WIDTH: usize>(
    mut data: &[u8],
    mut left: usize,
    take: &mut dyn FnMut(&[u32]) -> Option<()>,
) -> Option<()> {
    let (mut values, mut filled) = ([0_u32; BATCH + 8], 0);
    while left > 0 {
        let header = varint(&mut data)?;
        let is_packed = header & 1 == 1;
        let mut run = left.min(if is_packed { (header >> 1) * 8 } else { header >> 1 });
        left -= run;
        let repeated = if is_packed {
            0
        } else {
            data.split_off(..WIDTH.div_ceil(8))?.iter().rev().fold(0, |value, byte| value << 8 | u32::from(*byte))
        };
        while run > 0 {
            let step = run.min(8);
            let group = if !is_packed {
                [repeated; 8]
            } else if let Some(window) = data.first_chunk() {
                data = &data[WIDTH..];
                unpack::<WIDTH>(window)
            } else {
                // A writer may leave out the padding of the last group.
                let (mut window, present) = ([0; 40], data.split_off(..WIDTH.min(data.len()))?);
                window[..present.len()].copy_from_slice(present);
                (present.len() * 8 >= step * WIDTH).then(|| unpack::<WIDTH>(&window))?
            };
            values[filled..filled + 8].copy_from_slice(&group);
            (filled, run) = (filled + step, run - step);
            if filled >= BATCH {
                take(&values[..std::mem::take(&mut filled)])?;
            }
        }
    }
    take(&values[..filled])
}

#[inline(always)]
fn unpack<const WIDTH: usize>(window: &[u8; 40]) -> [u32; 8] {
    std::array::from_fn(|at| {
        let (byte, bit) = (at * WIDTH / 8, at * WIDTH % 8);
        let word = u64::from_le_bytes(std::array::from_fn(|offset| window[byte + offset]));
        ((word >> bit) & ((1 << WIDTH) - 1)) as u32
    })
}
