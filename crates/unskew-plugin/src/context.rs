//! The inputs to the decision about one skewed region, gathered in one value.

use crate::evidence::Evidence;
use crate::region::Region;
use crate::session::Session;
use crate::survey::Survey;

#[derive(Clone, Copy)]
pub struct DecisionContext<'a> {
    pub region: &'a Region,
    pub evidence: &'a Evidence,
    pub session: &'a Session,
    pub survey: &'a Survey,
}

impl DecisionContext<'_> {
    /// Returns the load of the task that computes `node` for one partition.
    pub fn work(self, node: usize, partition: usize) -> u64 {
        self.survey.work(self.region, node, partition)
    }
}
