//! All that a decision about a skewed region goes by.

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
    pub fn work(self, node: usize, partition: usize) -> u64 {
        self.survey.work(self.region, node, partition)
    }
}
