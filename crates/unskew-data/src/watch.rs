//! Lets another thread follow the progress of long work, and cancel the work.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::{Error, Result};

#[derive(Debug, Clone, Default)]
pub struct Watch(Arc<WatchState>);

#[derive(Debug, Default)]
struct WatchState {
    expected: AtomicU64,
    done: AtomicU64,
    cancelled: AtomicBool,
}

impl Watch {
    pub fn expect(&self, bytes: u64) {
        self.0.expected.fetch_add(bytes, Relaxed);
    }

    /// Adds `bytes` to the progress, and fails if the work has been cancelled.
    pub fn advance(&self, bytes: u64) -> Result<()> {
        self.0.done.fetch_add(bytes, Relaxed);
        if self.0.cancelled.load(Relaxed) { Err(Error::Interrupted) } else { Ok(()) }
    }

    /// Returns the bytes that have been read, and the total that is so far known to be needed.
    pub fn progress(&self) -> (u64, u64) {
        (self.0.done.load(Relaxed), self.0.expected.load(Relaxed))
    }

    pub fn cancel(&self) {
        self.0.cancelled.store(true, Relaxed);
    }

    /// Wraps a reader so that the bytes read from it count as progress.
    pub fn reading<R: Read>(&self, input: R) -> impl Read + use<R> {
        struct Watched<R>(R, Watch);
        impl<R: Read> Read for Watched<R> {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                let read = self.0.read(buffer)?;
                self.1.advance(read as u64).map(|()| read).map_err(io::Error::other)
            }
        }
        Watched(input, self.clone())
    }
}
