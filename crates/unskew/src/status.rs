//! The exit statuses.

/// How a command that ran to its end turned out.
#[derive(Clone, Copy)]
pub enum ExitStatus {
    Done = 0,
    GateTripped = 1,
    Unreadable = 2,
}
