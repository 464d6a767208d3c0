//! Partitions one side of a join into spill files.

use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::spill_file::SpillFile;
use datafusion::physical_plan::spill::SpillManager;
use futures::TryStreamExt;
use unskew_model::Side;

use crate::join::JoinSpec;
use crate::keys::scramble;

pub const FAN_OUT: usize = 16;

/// Returns the bytes that a batch's rows take. Other parts of buffers that it shares with other batches do not count.
pub fn size_of(batch: &RecordBatch) -> usize {
    batch
        .columns()
        .iter()
        .map(|column| column.to_data().get_slice_memory_size().unwrap_or(column.get_array_memory_size()))
        .sum()
}

/// One spilled partition of one side of a join. It has a file from each thread that wrote to it.
#[derive(Clone, Default)]
pub struct Spilled {
    files: Vec<Arc<dyn SpillFile>>,
    pub rows: usize,
}

impl Spilled {
    pub fn merge(&mut self, other: Self) {
        self.files.extend(other.files);
        self.rows += other.rows;
    }

    /// Opens a stream for each of the partition's files. Every reading gives the same batches in the same order.
    pub fn read(&self, manager: &SpillManager) -> Result<Vec<SendableRecordBatchStream>> {
        self.files.iter().map(|file| manager.read_spill_as_stream(file.clone(), None)).collect()
    }
}

pub struct Partitioner {
    pub join: Arc<JoinSpec>,
    pub side: Side,
    /// How many times the rows have already been partitioned. Each level uses a different hash.
    pub level: u64,
    pub manager: SpillManager,
    pub memory: MemoryReservation,
    pub buffer_bytes: usize,
}

impl Partitioner {
    /// Writes the input to `FAN_OUT` partitions. Rows are buffered first, so that the files are written in batches of a
    /// useful size.
    pub async fn partition(self, mut input: SendableRecordBatchStream) -> Result<Vec<Spilled>> {
        let mut files: Vec<_> = (0..FAN_OUT).map(|_| (None, 0)).collect();
        let (mut batches, mut places) = (Vec::new(), vec![Vec::new(); FAN_OUT]);
        loop {
            let next = input.try_next().await?;
            let mut is_full = next.is_none() || batches.len() + 1 >= FAN_OUT;
            if let Some(batch) = &next {
                let keys = self.join.keys.encode(self.side, batch)?;
                for row in 0..batch.num_rows() {
                    // A row with a NULL key matches nothing and may go anywhere, so such rows are spread to avoid a hot
                    // partition.
                    let hash =
                        if keys.is_usable(row) { scramble(keys.hash(row) ^ (self.level + 1)) as usize } else { row };
                    places[hash % FAN_OUT].push((batches.len(), row));
                }
                is_full |= self.memory.try_grow(size_of(batch) + 16 * batch.num_rows()).is_err()
                    || self.memory.size() > self.buffer_bytes;
                batches.push(batch.clone());
            }
            if is_full {
                let sources: Vec<_> = batches.iter().collect();
                for ((file, rows), places) in files.iter_mut().zip(&mut places) {
                    for chunk in places.chunks(self.join.batch_size) {
                        let file = match file {
                            Some(file) => file,
                            None => file.insert(self.manager.create_in_progress_file("joining")?),
                        };
                        file.append_batch(&interleave_record_batch(&sources, chunk)?)?;
                    }
                    *rows += places.len();
                    places.clear();
                }
                batches.clear();
                self.memory.free();
            }
            if next.is_none() {
                break;
            }
        }
        let mut partitions = Vec::new();
        for (file, rows) in files {
            let finished = file.map(|mut file| file.finish()).transpose()?.flatten();
            partitions.push(Spilled { files: finished.into_iter().collect(), rows });
        }
        Ok(partitions)
    }
}
