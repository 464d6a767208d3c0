//! Parses blocks on several threads, and applies the results in the order of the blocks.
//!
//! Each thread reads a block, parses it while it is in that core's cache, and applies whichever results are next in
//! order. So no thread is set aside to read or to apply, and even with two cores both are kept busy.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex};

/// The stack size of a parsing thread. It is large because deep plans are parsed by recursion.
const STACK_BYTES: usize = 64 << 20;
/// The number of blocks that the caller parses alone before it starts threads. A shorter log is not worth a thread.
const BLOCKS_ALONE: usize = 8;
/// The number of parsed blocks, for each thread, that may wait for a slow earlier block before the threads pause.
const WAITING: usize = 8;

/// Holds the parsed blocks that arrive out of order, and applies each when its turn comes.
struct Sequencer<T, A, E> {
    next: usize,
    waiting: BTreeMap<usize, T>,
    apply: A,
    error: Option<E>,
}

/// Reads blocks with `fill`, parses them in parallel, and passes the results to `apply` in order, until `apply` fails.
/// `fill` puts a block at the start of a buffer, and returns its length.
pub fn run<T: Send, E: Send>(
    threads: usize,
    fill: impl FnMut(&mut Vec<u8>) -> Option<usize> + Send,
    parse: impl Fn(&[u8]) -> T + Sync,
    apply: impl FnMut(T) -> Result<(), E> + Send,
) -> Result<(), E> {
    let input = Mutex::new((fill, 0..));
    let (sequencer, moved) =
        (Mutex::new(Sequencer { next: 0, waiting: BTreeMap::new(), apply, error: None }), Condvar::new());
    // The closure returns `None` when there is no more to do. A lock is poisoned only by a panic, which the thread
    // scope passes on.
    let one_block = |buffer: &mut Vec<u8>| {
        let (length, number) = input.lock().ok().and_then(|mut input| Some((input.0(buffer)?, input.1.next()?)))?;
        let parsed = parse(&buffer[..length]);
        let mut sequencer = sequencer.lock().ok()?;
        sequencer.add(number, parsed);
        moved.notify_all();
        let is_crowded = |sequencer: &mut Sequencer<T, _, E>| {
            sequencer.error.is_none() && sequencer.waiting.len() > WAITING * threads
        };
        moved.wait_while(sequencer, is_crowded).ok()?.error.is_none().then_some(())
    };
    let work = |blocks: usize| {
        let mut buffer = Vec::new();
        (0..blocks).try_for_each(|_| one_block(&mut buffer))
    };
    if work(BLOCKS_ALONE).is_some() {
        std::thread::scope(|scope| {
            for _ in 1..threads {
                // If the system refuses to start a thread, the other threads take its share.
                let _ = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || work(usize::MAX));
            }
            work(usize::MAX);
        });
    }
    sequencer.into_inner().ok().and_then(|sequencer| sequencer.error).map_or(Ok(()), Err)
}

impl<T, A: FnMut(T) -> Result<(), E>, E> Sequencer<T, A, E> {
    fn add(&mut self, number: usize, parsed: T) {
        self.waiting.insert(number, parsed);
        while self.error.is_none()
            && let Some(parsed) = self.waiting.remove(&self.next)
        {
            self.error = (self.apply)(parsed).err();
            self.next += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Returns the blocks in the order that they were applied, and the result. Some blocks are slow to parse, so that
    /// later blocks overtake them.
    fn applied(fails_at: Option<u8>) -> (Vec<u8>, Result<(), u8>) {
        let (mut numbers, mut seen) = (0..=200, Vec::new());
        let fill = |buffer: &mut Vec<u8>| {
            *buffer = vec![numbers.next()?];
            Some(1)
        };
        let parse = |block: &[u8]| {
            std::thread::sleep(Duration::from_millis(if block[0].is_multiple_of(50) { 20 } else { 0 }));
            block[0]
        };
        let apply = |number| {
            seen.push(number);
            if Some(number) == fails_at { Err(number) } else { Ok(()) }
        };
        let result = run(4, fill, parse, apply);
        (seen, result)
    }

    #[test]
    fn results_keep_their_order_and_an_error_ends_them() {
        assert_eq!(applied(None), ((0..=200).collect(), Ok(())));
        assert_eq!(applied(Some(100)), ((0..=100).collect(), Err(100)));
    }
}
