//! The kinds of cause that a finding can have. The modules in `cause` detect them.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    KeySkew,
    JoinExplosion,
    InputSkew,
    SinglePartition,
    FewKeys,
    SlowTask,
    LargeRow,
    FewTasks,
    OutOfMemory,
}
