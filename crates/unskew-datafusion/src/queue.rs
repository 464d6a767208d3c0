//! Hands pieces of a join's work to whichever output partition asks next.
//!
//! A piece is taken and finished within one poll. A partition that is dropped, or never polled again, therefore holds
//! no work that the others wait for, and no row can be called unmatched because a piece went missing.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use crate::lock::lock;
use crate::probe::ProbedBatch;

pub enum QueuedWork {
    Probe(ProbedBatch),
    Ready(RecordBatch),
}

/// Queued work and its place in the queue. The place is given back when the work's last piece is done.
type QueuedJob = Arc<(QueuedWork, Option<OwnedSemaphorePermit>)>;

#[derive(Default)]
struct QueueState {
    jobs: VecDeque<QueuedJob>,
    /// The number of the first job's pairs that have been handed out.
    taken: u64,
    end: Option<Result<(), Arc<DataFusionError>>>,
}

pub struct Queue {
    state: Mutex<QueueState>,
    changed: Notify,
    places: Arc<Semaphore>,
    capacity: u32,
    piece_size: u64,
}

impl Queue {
    pub fn new(capacity: usize, piece_size: usize) -> Self {
        let places = Arc::new(Semaphore::new(capacity));
        Self {
            state: Mutex::default(),
            changed: Notify::new(),
            places,
            capacity: capacity as u32,
            piece_size: piece_size as u64,
        }
    }

    pub async fn push(&self, work: QueuedWork) {
        let place = self.places.clone().acquire_owned().await.ok();
        lock(&self.state).jobs.push_back(Arc::new((work, place)));
        self.changed.notify_waiters();
    }

    /// Waits until every piece that has been queued so far is done.
    pub async fn drained(&self) {
        drop(self.places.acquire_many(self.capacity).await);
    }

    /// Records that the join has ended. An error replaces an earlier success, and reaches every output partition.
    pub fn end(&self, result: Result<()>) {
        let mut state = lock(&self.state);
        if !matches!(state.end, Some(Err(_))) {
            state.end = Some(result.map_err(Arc::new));
        }
        self.changed.notify_waiters();
    }

    /// Joins the next piece and returns its output, or returns `None` when the join has ended.
    pub async fn next(&self) -> Result<Option<Vec<RecordBatch>>> {
        loop {
            tokio::task::coop::consume_budget().await;
            let changed = self.changed.notified();
            match self.take()? {
                (Some((job, piece)), _) => match self.work_on(job, piece) {
                    Some(batches) => return Ok(Some(batches)),
                    None => continue,
                },
                (None, true) => return Ok(None),
                (None, false) => changed.await,
            }
        }
    }

    /// Returns the next piece, if one is ready, and whether the join has ended.
    #[expect(clippy::type_complexity)]
    fn take(&self) -> Result<(Option<(QueuedJob, Range<u64>)>, bool)> {
        let mut state = lock(&self.state);
        if let Some(Err(error)) = &state.end {
            return Err(DataFusionError::Shared(error.clone()));
        }
        let Some(job) = state.jobs.front().cloned() else { return Ok((None, state.end.is_some())) };
        let pairs = if let QueuedWork::Probe(probed) = &job.0 { probed.pairs() } else { 0 };
        let piece = state.taken..pairs.min(state.taken + self.piece_size);
        state.taken = piece.end;
        if piece.end == pairs {
            state.jobs.pop_front();
            state.taken = 0;
        }
        Ok((Some((job, piece)), false))
    }

    /// Joins one piece of a job, and returns `None` if that fails. A failure ends the join before the job is released,
    /// so that no row is output as unmatched because its piece failed.
    fn work_on(&self, job: QueuedJob, piece: Range<u64>) -> Option<Vec<RecordBatch>> {
        let or_fail = |result: Result<Option<RecordBatch>>| result.map_err(|error| self.end(Err(error))).ok();
        let pairs = if let QueuedWork::Probe(probed) = &job.0 { or_fail(probed.join_piece(piece))? } else { None };
        let rest = match Arc::into_inner(job) {
            Some((QueuedWork::Probe(probed), _place)) if !matches!(lock(&self.state).end, Some(Err(_))) => {
                or_fail(probed.finish())?
            }
            Some((QueuedWork::Ready(batch), _)) => Some(batch),
            _ => None,
        };
        Some(pairs.into_iter().chain(rest).collect())
    }
}
