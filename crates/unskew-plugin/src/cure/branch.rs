//! Follows the pieces of one shuffle up through a region, and plans each operator on the way so that it works on
//! pieces.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use unskew_sql::Names;

use super::{CutPartitions, window};
use crate::context::DecisionContext;
use crate::plan::{Placement, Plan};
use crate::readers;
use crate::refusal::Refusal;
use crate::region::Operator;
use crate::shuffle::Origin;

/// The most places at which a branch's plan may read a shuffle. A limit is needed because each operator that reads its
/// input twice doubles the plan below it.
const MAX_READINGS: usize = 256;

/// The planner for one branch of a cure: some skewed partitions in which the same shuffle is cut into pieces.
pub(super) struct Branch<'a> {
    pub context: DecisionContext<'a>,
    /// The index of the shuffle that the branch cuts into pieces.
    pub shuffle: usize,
    /// The skewed partitions that the branch takes out, in ascending order.
    pub partitions: Vec<usize>,
    /// The names that the branch's recipes have used so far.
    pub names: Names,
    pub windows: HashMap<usize, window::CuredWindow>,
    /// The windows that break all ties, and so give the same results on a retry.
    pub in_total_order: HashSet<usize>,
    /// The name and the summary of each remedy that the branch has applied so far.
    pub remedies: Vec<(String, String)>,
    /// Whether the branch changes more about the rows' tasks and order than AQE's split of a join would.
    pub needs_indifferent_readers: bool,
}

pub(super) struct BuiltBranch {
    pub plan: Plan,
    pub cut: CutPartitions,
    pub remedies: Vec<(String, String)>,
    pub needs_indifferent_readers: bool,
}

/// The rows that leave a node, in the branch's partitions.
#[derive(Clone)]
pub(super) struct BranchRows {
    pub plan: Plan,
    /// For each task, the partitions that the task may have rows of.
    pub tasks: Vec<Vec<usize>>,
    /// Whether each partition is whole in one task, as in Spark's original plan.
    pub is_whole: bool,
    /// Whether only a few rows of each key are left, so that a partition may be put in one task again.
    pub is_folded: bool,
    /// Whether a second reading of the rows costs little, because evenly sized tasks read them with no new shuffle or
    /// costly step.
    pub is_cheap: bool,
    pub order: RowOrder,
}

/// The order in which Spark's original plan would have left a key's rows. Later operators may rely on that order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RowOrder {
    Arrival,
    OfWindow,
    /// The order of the user's `sortWithinPartitions`, which the user may have added to break a window's ties.
    OfUsersSort,
}

impl BranchRows {
    /// Returns the rows after the operator at `node`, which runs on each task separately and so keeps the same tasks.
    pub fn through(self, node: usize) -> Self {
        Self { plan: Plan::Operator { node, inputs: vec![self.plan] }, ..self }
    }

    fn costly(self) -> Self {
        Self { is_cheap: false, ..self }
    }
}

impl<'a> Branch<'a> {
    pub fn new(context: DecisionContext<'a>, shuffle: usize, partitions: Vec<usize>) -> Self {
        let (names, windows, in_total_order, remedies) = Default::default();
        Self {
            context,
            shuffle,
            partitions,
            names,
            windows,
            in_total_order,
            remedies,
            needs_indifferent_readers: false,
        }
    }

    pub fn build(mut self) -> Result<BuiltBranch, Refusal> {
        let region = self.context.region;
        let is_placed_by_user =
            region.shuffles.iter().any(|shuffle| shuffle.origin != Origin::Required) || region.has_dropped_repartition;
        let is_more_than_joins = self.path().any(|at| {
            let node = &region.nodes[at];
            matches!(node.operator, Operator::LocalSort)
                || (node.kind().is_some() && !matches!(node.operator, Operator::Join(_)))
        });
        if is_placed_by_user || is_more_than_joins {
            readers::require_indifferent(&self.context.evidence.readers)?;
            self.require_kept_order(is_placed_by_user && is_more_than_joins)?;
            self.needs_indifferent_readers = true;
        }
        let BranchRows { plan, order, .. } = self.rows(region.top())?;
        if order > RowOrder::Arrival {
            self.require_sums_that_fit()?;
        }
        if self.remedies.is_empty() {
            let is_on_other_key = is_placed_by_user && region.partitions() == 1;
            return Err(if is_on_other_key { Refusal::UserRepartition } else { self.without_hot_key() });
        }
        let cut = CutPartitions { node: region.read_node(self.shuffle), partitions: self.partitions };
        Ok(BuiltBranch {
            plan,
            cut,
            remedies: self.remedies,
            needs_indifferent_readers: self.needs_indifferent_readers,
        })
    }

    /// Fails if the cut would lose an order or a number of tasks that the job asked for, and that even indifferent
    /// readers would reveal.
    fn require_kept_order(&self, follows_repartition: bool) -> Result<(), Refusal> {
        let (region, readers) = (self.context.region, &self.context.evidence.readers);
        if follows_repartition && super::is_by_range(self.context) {
            return Err(Refusal::UserRanges);
        }
        // A job that asks for one partition before a write wants one file.
        if follows_repartition && region.partitions() == 1 && readers::writes_files(readers) {
            return Err(Refusal::UserRepartition);
        }
        let shows_order = super::is_sort(self.context) || readers::is_collected(readers);
        if shows_order { readers::require_no_local_sort(readers) } else { Ok(()) }
    }

    /// Returns the nodes that the pieces pass through, from the shuffle's read up to the top of the region.
    pub fn path(&self) -> impl Iterator<Item = usize> + use<'a> {
        self.context.region.path_up(self.context.region.read_node(self.shuffle))
    }

    /// Plans the rows that leave the node `at`, which must be on the branch's path.
    pub fn rows(&mut self, at: usize) -> Result<BranchRows, Refusal> {
        let node = &self.context.region.nodes[at];
        let rows = match &node.operator {
            Operator::Read { .. } => self.pieces(at)?,
            Operator::Join(join) => self.join(at, join)?,
            Operator::Aggregate(aggregate) => self.aggregate(at, aggregate)?,
            Operator::Sort { is_sorted } => self.sort(at, *is_sorted)?,
            Operator::Window(window) => self.window(at, window)?,
            Operator::Union => self.union(at)?,
            Operator::GroupLimit => self.group_limit(at)?,
            Operator::Project | Operator::Filter => self.input_of(at)?.through(at),
            Operator::PerRow | Operator::PartialAggregate { .. } => self.input_as_written(at)?.through(at).costly(),
            Operator::LocalSort => {
                BranchRows { order: RowOrder::OfUsersSort, ..self.input_of(at)?.through(at).costly() }
            }
            Operator::Other { name } => return Err(Refusal::NoRemedy(name.clone())),
        };
        if rows.plan.readings() > MAX_READINGS { Err(Refusal::TooLong) } else { Ok(rows) }
    }

    pub fn input_of(&mut self, at: usize) -> Result<BranchRows, Refusal> {
        self.rows(self.context.region.nodes[at].inputs[0])
    }

    /// Plans the input of a node that gets no recipe, and so takes the rows in the order in which they come.
    pub fn input_as_written(&mut self, at: usize) -> Result<BranchRows, Refusal> {
        let rows = self.input_of(at)?;
        self.require_no_use_of_order(at, &rows).map(|()| rows)
    }

    pub fn require_no_use_of_order(&self, at: usize, input: &BranchRows) -> Result<(), Refusal> {
        let mut functions = self.context.region.nodes[at].expressions.functions();
        match functions.find(|function| function.takes_rows_in_order()) {
            Some(function) if input.order > RowOrder::Arrival => Err(Refusal::Order(format!("{}()", function.name))),
            _ => Ok(()),
        }
    }

    /// Plans Spark's original operator for the node `at`, after a shuffle into the partitioning that the operator
    /// requires.
    pub fn after_shuffle(&self, at: usize, input: BranchRows) -> BranchRows {
        if input.is_whole {
            return input.through(at);
        }
        // A partition's rows all have the same hash modulo Spark's number of partitions, so our number of partitions
        // must share no factor with Spark's.
        let partitions = self.coprime(self.wanted_tasks());
        let plan = Plan::Shuffle { by: Placement::For { node: at }, partitions, rows: Box::new(input.plan.clone()) };
        self.mixed(plan, partitions, &input).through(at)
    }

    /// Describes rows that a cure's shuffle has placed, so that any task may have rows of any of the branch's
    /// partitions.
    pub fn mixed(&self, plan: Plan, tasks: usize, before: &BranchRows) -> BranchRows {
        let tasks = vec![self.partitions.clone(); tasks];
        BranchRows { plan, tasks, is_whole: false, is_folded: before.is_folded, is_cheap: false, order: before.order }
    }

    pub fn one_task_each(&self) -> Vec<Vec<usize>> {
        self.partitions.iter().map(|partition| vec![*partition]).collect()
    }

    /// Plans a union. The inputs that are not cut keep their whole partitions, in separate tasks.
    fn union(&mut self, at: usize) -> Result<BranchRows, Refusal> {
        let (mut inputs, mut tasks, mut order) = (Vec::new(), Vec::new(), RowOrder::Arrival);
        for input in self.context.region.nodes[at].inputs.iter().copied() {
            if self.path().contains(&input) {
                let rows = self.rows(input)?;
                order = rows.order;
                inputs.push(rows.plan);
                tasks.extend(rows.tasks);
            } else {
                inputs.push(Plan::whole(input, self.one_task_each()));
                tasks.extend(self.one_task_each());
            }
        }
        let plan = Plan::Operator { node: at, inputs };
        Ok(BranchRows { plan, tasks, is_whole: false, is_folded: false, is_cheap: false, order })
    }

    /// Plans a `WindowGroupLimit` on each piece first, as the top rows of the pieces include the top rows overall.
    fn group_limit(&mut self, at: usize) -> Result<BranchRows, Refusal> {
        let input = self.input_of(at)?;
        if self.remedies.is_empty() {
            return Err(Refusal::NoRemedy("the filter on the rank".into()));
        }
        if input.order == RowOrder::OfUsersSort {
            return Err(Refusal::Order("a window".into()));
        }
        let of_pieces = if input.is_whole { input } else { input.through(at) };
        Ok(BranchRows { is_folded: true, ..self.after_shuffle(at, of_pieces) })
    }

    pub fn note(&mut self, remedy: impl ToString, summary: impl ToString) {
        self.remedies.push((remedy.to_string(), summary.to_string()));
    }

    pub fn without_hot_key(&self) -> Refusal {
        let shuffle = &self.context.region.shuffles[self.shuffle];
        let mut keys = self.partitions.iter().flat_map(|partition| shuffle.keys_in(*partition));
        if keys.any(|key| key.has_large_rows) { Refusal::LargeRows } else { Refusal::NoHotKey }
    }

    /// Returns the least number from `wanted` upwards that shares no factor with the region's number of partitions.
    pub fn coprime(&self, wanted: usize) -> usize {
        let partitions = self.context.region.partitions();
        let shares_factor =
            |number: usize| (2..=number).any(|by| [number, partitions].iter().all(|multiple| multiple % by == 0));
        (wanted.max(1)..usize::MAX).find(|number| !shares_factor(*number)).unwrap_or(1)
    }
}
