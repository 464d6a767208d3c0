//! Replays a schedule: how long stages take on a number of task slots.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

#[derive(Debug, Clone)]
pub struct Stage {
    /// The indexes of the earlier stages that must finish before this stage starts.
    pub after: Vec<usize>,
    /// The time spent on the driver between the end of the stages in `after` and this stage's first task.
    pub delay_ms: u64,
    pub task_ms: Vec<u64>,
}

/// The time until the last task ends. Stages are served first in, first out, as by Spark's default scheduler.
pub fn makespan(stages: &[Stage], slots: usize) -> u64 {
    let tasks: usize = stages.iter().map(|stage| stage.task_ms.len()).sum();
    let mut free_at: BinaryHeap<Reverse<u64>> = vec![Reverse(0); slots.min(tasks).max(1)].into();
    let mut ends: Vec<u64> = Vec::with_capacity(stages.len());
    for stage in stages {
        let ready = stage.after.iter().filter_map(|earlier| ends.get(*earlier)).max().unwrap_or(&0) + stage.delay_ms;
        let mut end = ready;
        for task in &stage.task_ms {
            if let Some(mut slot) = free_at.peek_mut() {
                slot.0 = slot.0.max(ready) + task;
                end = end.max(slot.0);
            }
        }
        ends.push(end);
    }
    ends.into_iter().max().unwrap_or(0)
}

/// Spreads the total of `task_ms` over tasks of equal length, rounding the task count up to a multiple of `slots`.
pub fn balanced(task_ms: &[u64], slots: usize) -> Vec<u64> {
    let slots = slots.max(1);
    let tasks = task_ms.len().max(1).div_ceil(slots) * slots;
    vec![task_ms.iter().sum::<u64>().div_ceil(tasks as u64); tasks]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stage(after: &[usize], task_ms: &[u64]) -> Stage {
        Stage { after: after.into(), delay_ms: 0, task_ms: task_ms.into() }
    }

    #[test]
    fn a_straggler_holds_up_the_next_stage() {
        let skewed = [stage(&[], &[1, 1, 1, 97]), stage(&[0], &[5, 5])];
        assert_eq!(makespan(&skewed, 4), 102);
        assert_eq!(makespan(&[stage(&[], &balanced(&skewed[0].task_ms, 4)), skewed[1].clone()], 4), 30);
    }

    #[test]
    fn a_straggler_beside_a_longer_stage_costs_nothing() {
        assert_eq!(makespan(&[stage(&[], &[100]), stage(&[], &[1, 50]), stage(&[0, 1], &[1])], 3), 101);
    }
}
