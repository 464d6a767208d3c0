//! Runs blocking work on several threads.

use std::sync::Mutex;

/// The stack size of a worker thread. It is large because deep plans and deep SQL are walked by recursion. Only the
/// pages that are touched cost memory.
pub const STACK_BYTES: usize = 256 << 20;

/// Shares the items among threads, and returns the state into which each thread folded its items. The first error stops
/// all the threads.
pub fn in_parallel<T: Send, S: Default + Send, E: Send>(
    items: impl IntoIterator<Item = T, IntoIter: Send>,
    threads: usize,
    fold: impl Fn(&mut S, T) -> Result<(), E> + Sync,
) -> Result<Vec<S>, E> {
    let items = items.into_iter();
    let threads = threads.min(items.size_hint().1.unwrap_or(usize::MAX)).max(1);
    let queue = Mutex::new(Some(items));
    let work = || {
        let mut state = S::default();
        while let Some(item) = queue.lock().ok().and_then(|mut queue| queue.as_mut()?.next()) {
            fold(&mut state, item).inspect_err(|_| drop(queue.lock().map(|mut queue| queue.take())))?;
        }
        Ok(state)
    };
    std::thread::scope(|scope| {
        // If the system refuses to start a thread, the other threads take its share.
        let spawn = |_| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok();
        let others: Vec<_> = (1..threads).filter_map(spawn).collect();
        let this_thread = work();
        others
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .chain([this_thread])
            .collect()
    })
}
