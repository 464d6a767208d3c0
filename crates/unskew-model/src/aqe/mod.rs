//! What adaptive query execution does about skew, as of Spark 3.5 and 4.3.

mod sizes;
mod tasks;
mod verdict;

pub use sizes::{Blocks, reported_sizes};
pub use tasks::{MergedSize, SkewRule, Task, join_tasks, merged_size, split, unsplit_tasks};
pub use verdict::{Aqe, JoinFacts, Verdict};
