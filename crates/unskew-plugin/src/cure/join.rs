//! Cures a join by cutting one side, the *hot side*, into pieces. Each piece is joined with the whole partition of the
//! other side, whose rows are its *partners*, as in AQE's own split.
//!
//! ```text
//! hot side      3a   3b   3c        join(a ++ b, partners) = join(a, partners) ++ join(b, partners)
//! other side    3    3    3
//! ```
//!
//! That equation fails for the partners that a join outputs without a match, as no one piece knows that a partner has
//! no match. So the pieces give only the matched pairs, and a second step compares the partners with what the pieces
//! matched: the hot side's keys or, if the join has a condition, the partners that passed the condition.
//!
//! The join's keys and condition stay inside Spark's own join operators, so the condition is tested only on pairs of
//! rows with equal keys.

use itertools::Itertools;
use unskew_model::plugin::MIN_ROW_LOAD;
use unskew_model::units::counted;
use unskew_model::{JoinType, Side, Sides};
use unskew_remedy::Decline;
use unskew_sql::nondeterminism::Nondeterminism;

use super::branch::{Branch, BranchRows};
use super::pieces::shuffle_to_cut;
use super::retry::Rerun;
use crate::plan::{JoinMethod, Plan};
use crate::readers;
use crate::refusal::Refusal;
use crate::region::{Operator, RegionJoin};

/// The name that reports give to the remedy of joining in pieces.
const SPLIT: &str = "split";
/// The load that takes as long to read as a small job takes to run, which is about a million rows.
const LOAD_OF_A_JOB: u64 = 16 << 20;

/// A join on the branch's path. `at` is the join's node, and `hot` and `partners` are the nodes of its two inputs.
#[derive(Clone, Copy)]
struct CutJoin<'a> {
    at: usize,
    join: &'a RegionJoin,
    /// The side of the join that is cut into pieces.
    hot_side: Side,
    hot: usize,
    partners: usize,
}

impl CutJoin<'_> {
    fn sides(self, hot: Plan, partners: Plan) -> Sides<Box<Plan>> {
        if self.hot_side == Side::Left { [hot, partners] } else { [partners, hot] }.map(Box::new)
    }

    /// Whether the cure reads the partners twice: once for the pieces to test the condition, and once for the second
    /// step to find the matched partners again.
    fn reads_partners_twice(self) -> bool {
        self.join.condition.is_some() && !self.join.distributes_over(self.hot_side)
    }

    /// Whether the join needs only one partner row of each key, because it only tests that the key exists.
    fn needs_only_keys(self) -> bool {
        self.hot_side == Side::Left && self.join.only_tests() && self.join.condition.is_none()
    }
}

impl<'a> Branch<'a> {
    fn cut_join(&self, at: usize, join: &'a RegionJoin) -> CutJoin<'a> {
        let region = self.context.region;
        let (hot_side, inputs) = (region.side_of(region.read_node(self.shuffle), at), &region.nodes[at].inputs);
        CutJoin { at, join, hot_side, hot: inputs[hot_side as usize], partners: inputs[hot_side.other() as usize] }
    }

    pub(super) fn join(&mut self, at: usize, join: &'a RegionJoin) -> Result<BranchRows, Refusal> {
        let cut_join = self.cut_join(at, join);
        self.require_no_error_in_skipped_rows(at, join, cut_join.hot_side)?;
        if join.is_hash_join {
            self.require_all_partners_read(cut_join)?;
        }
        let mut hot = self.rows(cut_join.hot)?;
        if hot.is_folded && !hot.is_whole {
            let plan = Plan::Regroup { node: cut_join.hot, tasks: self.one_task_each(), rows: Box::new(hot.plan) };
            hot = BranchRows { plan, tasks: self.one_task_each(), is_whole: true, ..hot };
        }
        if hot.is_whole {
            let partners = Plan::whole(cut_join.partners, hot.tasks.clone());
            let inputs = cut_join.sides(hot.plan, partners).map(|side| *side).into();
            return Ok(BranchRows { plan: Plan::Operator { node: at, inputs }, ..hot });
        }
        if !self.remedies.iter().any(|(name, _)| name == SPLIT) {
            let pieces = counted(hot.tasks.len() as u64, "piece");
            self.note(SPLIT, format!("join it in {pieces}, each beside all of its partners"));
        }
        self.break_partners_ties_if_needed(cut_join);
        match cut_join.join.distributes_over(cut_join.hot_side) {
            true => self.pairs(cut_join, None, hot),
            false => self.with_second_step(cut_join, hot),
        }
    }

    /// Returns the load that every piece of a partition has to read again, summed over the joins on the branch's path.
    pub(super) fn repeated_load(&self, partition: usize) -> u64 {
        let of_join = |at: usize| {
            let node = &self.context.region.nodes[at];
            let Operator::Join(join) = &node.operator else {
                // A union's other inputs are read only once, but their tasks stay as long as they were.
                let others = node.inputs.iter().filter(|input| !self.path().contains(input));
                return others.map(|input| self.context.work(*input, partition)).max().unwrap_or(0);
            };
            let cut_join = self.cut_join(at, join);
            let whole = self.context.work(cut_join.partners, partition);
            if self.prefilters_partners(cut_join) {
                whole.saturating_sub(self.needless_load(cut_join, partition))
            } else {
                whole
            }
        };
        self.path().map(of_join).fold(0, u64::saturating_add)
    }

    /// Returns the load of the partners that no piece needs: those with a NULL key, and the repeats of a key if the
    /// join only tests that the key exists.
    fn needless_load(&self, cut_join: CutJoin, partition: usize) -> u64 {
        let Some(shuffle) = self.plain_shuffle(cut_join.partners) else { return 0 };
        let shuffle = &self.context.region.shuffles[shuffle];
        let needless = shuffle.keys_in(partition).filter(|key| key.has_null || cut_join.needs_only_keys());
        needless.map(|key| shuffle.key_load(key)).sum()
    }

    /// Whether the partners are skewed too, but mostly by needless rows that one pass over the partners' own pieces can
    /// drop.
    fn prefilters_partners(&self, cut_join: CutJoin) -> bool {
        let Some(shuffle) = self.plain_shuffle(cut_join.partners).filter(|_| self.may_read_all_partners(cut_join))
        else {
            return false;
        };
        let loads = &self.context.survey.loads[shuffle];
        let is_mostly_needless = |at: &usize| 2 * self.needless_load(cut_join, *at) > loads.partitions[*at];
        self.partitions.iter().all(|at| self.context.survey.may_cut(self.context.region, shuffle, *at))
            && self.partitions.iter().any(|at| loads.is_skewed_at(*at) && is_mostly_needless(at))
    }

    /// Whether a cure may read every partner without raising an error that Spark would have skipped. A merge join of a
    /// piece reads no more partners than Spark's original join did, but a hash table or a shuffle reads all of them.
    fn may_read_all_partners(&self, cut_join: CutJoin) -> bool {
        self.require_all_partners_read(cut_join).is_ok()
    }

    fn require_all_partners_read(&self, cut_join: CutJoin) -> Result<(), Refusal> {
        self.require_no_error_in_skipped_rows(cut_join.at, cut_join.join, cut_join.hot_side.other())
    }

    /// The shuffle whose rows reach a node through projections and filters alone.
    fn plain_shuffle(&self, at: usize) -> Option<usize> {
        let node = &self.context.region.nodes[at];
        match node.operator {
            Operator::Read { shuffle } => Some(shuffle),
            Operator::Project | Operator::Filter => self.plain_shuffle(node.inputs[0]),
            _ => None,
        }
    }

    /// Plans the partners in pieces of their own, for partners that are skewed too.
    fn partners_in_pieces(&self, cut_join: CutJoin) -> Result<BranchRows, Refusal> {
        let region = self.context.region;
        let shuffle = shuffle_to_cut(self.context, cut_join.partners, self.partitions[0]);
        let pieces =
            Branch::new(self.context, shuffle, self.partitions.clone()).plain_pieces(region.read_node(shuffle))?;
        let steps = region.path_up(region.read_node(shuffle)).skip(1).take_while(|at| *at != cut_join.at);
        Ok(steps.fold(pieces, BranchRows::through))
    }

    /// Plans, for each of `tasks`, the partners that the task's rows may match.
    fn partners_for(&self, cut_join: CutJoin, tasks: &[Vec<usize>]) -> Result<Plan, Refusal> {
        if !self.prefilters_partners(cut_join) {
            return Ok(self.whole_partners(cut_join, tasks.to_vec()));
        }
        let (rows, side) = (Box::new(self.partners_in_pieces(cut_join)?.plan), cut_join.hot_side.other());
        let matchable = Plan::Matchable { node: cut_join.at, side, one_per_key: cut_join.needs_only_keys(), rows };
        Ok(Plan::Regroup { node: cut_join.partners, tasks: tasks.to_vec(), rows: Box::new(matchable) })
    }

    /// Puts the windows among the partners in a total order, if they could otherwise number tied rows differently for
    /// each piece. A broadcast would compute such a window once and keep the order in which tied rows arrive, so ties
    /// are broken only where a broadcast will not do.
    fn break_partners_ties_if_needed(&mut self, cut_join: CutJoin) {
        if self.varies_between_pieces(cut_join).is_some()
            && (cut_join.reads_partners_twice() || !self.partners_fit(cut_join, &self.partitions))
        {
            let region = self.context.region;
            let windows = self.windows_below(cut_join.partners).collect_vec();
            let has_order = |at: &usize| region.nodes[*at].columns.iter().all(|column| column.data_type.is_hashable());
            if windows.iter().all(has_order) {
                self.in_total_order.extend(windows);
            }
        }
    }

    fn windows_below(&self, node: usize) -> impl Iterator<Item = usize> + use<'a> {
        let region = self.context.region;
        let is_sorted_window =
            |at: &usize| matches!(&region.nodes[*at].operator, Operator::Window(window) if !window.order_by.is_empty());
        (0..=node).filter(is_sorted_window).filter(move |at| region.path_up(*at).contains(&node))
    }

    fn whole_partners(&self, cut_join: CutJoin, tasks: Vec<Vec<usize>>) -> Plan {
        let breaks_ties = self.windows_below(cut_join.partners).any(|at| self.in_total_order.contains(&at));
        Plan::Whole { node: cut_join.partners, tasks, breaks_ties }
    }

    /// Returns the reason why two pieces might see different partners, given that each piece computes the partners for
    /// itself.
    fn varies_between_pieces(&self, cut_join: CutJoin) -> Option<Nondeterminism> {
        let columns = self.context.region.nodes[cut_join.partners].columns.iter().map(|column| column.id);
        self.repeatability_on(Rerun::Region, cut_join.partners)
            .of_rows_with(columns)
            .or_else(|| self.users_code(cut_join.partners))
    }

    /// Whether a hash table of the partners in `partitions` is safe to build, and surely fits within the limit on
    /// broadcasts.
    fn partners_fit(&self, cut_join: CutJoin, partitions: &[usize]) -> bool {
        let shuffle =
            self.context.survey.flows[cut_join.partners].bounded_by.map(|at| &self.context.region.shuffles[at]);
        let is_small =
            shuffle.is_some_and(|shuffle| shuffle.most_bytes(partitions) < self.context.session.max_broadcast);
        is_small
            && cut_join.join.has_binary_key
            && self.require_same_pairs_tested(cut_join).is_ok()
            && self.may_read_all_partners(cut_join)
    }

    /// Whether the partners may be broadcast. A broadcast is the result of a separate job, which Spark does not roll
    /// back. So if a second step reads the partners too, the partners must stay the same whatever Spark runs again.
    fn may_broadcast(&self, cut_join: CutJoin) -> bool {
        let agrees = || self.varies_on_second_reading(Rerun::AfterJob, cut_join, cut_join.hot_side.other()).is_none();
        self.partners_fit(cut_join, &self.partitions) && (!cut_join.reads_partners_twice() || agrees())
    }

    /// Whether the pieces would together spend more on reading their partners than a job to broadcast them costs.
    fn rereads_much(&self, cut_join: CutJoin, hot: &BranchRows) -> bool {
        let loads = hot.tasks.iter().flatten().map(|partition| self.context.work(cut_join.partners, *partition));
        !self.prefilters_partners(cut_join) && loads.fold(0, u64::saturating_add) > LOAD_OF_A_JOB
    }

    /// Fails if a cure could raise an error by testing the join's condition on pairs that Spark never tests. A semi,
    /// anti or existence join stops at a row's first match, and only the original join method stops at the same match.
    fn require_same_pairs_tested(&self, cut_join: CutJoin) -> Result<(), Refusal> {
        let mut functions = cut_join.join.condition.iter().flat_map(|condition| &condition.functions);
        match functions.find(|function| function.may_raise(self.context.session.is_ansi())) {
            Some(function) if cut_join.join.only_tests() => Err(Refusal::ConditionMayRaise(function.name.clone())),
            _ => Ok(()),
        }
    }

    /// Plans the join of each piece with its partners. If `join_type` is `None`, the join keeps its original type.
    fn pairs(
        &mut self,
        cut_join: CutJoin,
        join_type: Option<JoinType>,
        hot: BranchRows,
    ) -> Result<BranchRows, Refusal> {
        let partner_side = cut_join.hot_side.other();
        // A hash table spares the pieces their sort, but AQE's split leaves each task's rows sorted by the key.
        let may_hash = readers::require_indifferent(&self.context.evidence.readers).is_ok();
        let varies = self.varies_between_pieces(cut_join);
        let wants_broadcast = varies.is_some() || (may_hash && self.rereads_much(cut_join, &hot));
        let (method, partners) = if wants_broadcast && self.may_broadcast(cut_join) {
            (Some(JoinMethod::Broadcast(partner_side)), self.whole_partners(cut_join, self.one_task_each()))
        } else if let Some(cause) = varies {
            self.require_all_partners_read(cut_join)?;
            return Err(Refusal::UnrepeatablePartners(cause));
        } else {
            let fits = hot.tasks.iter().dedup().all(|partitions| self.partners_fit(cut_join, partitions));
            ((may_hash && fits).then_some(JoinMethod::Hash(partner_side)), self.partners_for(cut_join, &hot.tasks)?)
        };
        let is_cheap = hot.is_cheap && method.is_some() && self.plain_shuffle(cut_join.partners).is_some();
        let [left, right] = cut_join.sides(hot.plan, partners);
        let mut plan = match method.or(join_type.map(|_| JoinMethod::SortMerge)) {
            Some(method) => Plan::Join { node: cut_join.at, join_type, method, left, right },
            None => Plan::Operator { node: cut_join.at, inputs: vec![*left, *right] },
        };
        if method.is_some() && !may_hash {
            plan = Plan::Sorted { node: cut_join.at, rows: Box::new(plan) };
        }
        self.needs_indifferent_readers |= method.is_some() && may_hash;
        Ok(BranchRows { plan, is_cheap, ..hot })
    }

    fn with_second_step(&mut self, cut_join: CutJoin, hot: BranchRows) -> Result<BranchRows, Refusal> {
        let CutJoin { at, join, hot_side, .. } = cut_join;
        if join.pinned == Some(hot_side.other()) {
            return Err(Refusal::Pinned);
        }
        if join.is_single {
            return Err(Refusal::NoRemedy("the join of a scalar subquery".into()));
        }
        self.require_same_pairs_tested(cut_join)?;
        self.require_agreeing_readings(cut_join)?;
        self.require_all_partners_read(cut_join)?;

        let (partners, tasks) = match self.prefilters_partners(cut_join) {
            true => self.partners_in_pieces(cut_join).map(|rows| (rows.plan, rows.tasks))?,
            false => (self.whole_partners(cut_join, self.one_task_each()), self.one_task_each()),
        };
        let (side, pieces) = (hot_side.other(), Box::new(hot.plan.clone()));
        let (node, matched) = match join.condition {
            None => (cut_join.hot, Plan::Matchable { node: at, side: hot_side, one_per_key: true, rows: pieces }),
            Some(_) => {
                let rows = Box::new(self.partners_for(cut_join, &hot.tasks)?);
                let matches = Plan::Matches { node: at, side, rows, partners: pieces };
                (cut_join.partners, self.without_repeats(cut_join, &hot, matches))
            }
        };
        let matches = Box::new(Plan::Regroup { node, tasks: tasks.clone(), rows: Box::new(matched) });
        let unpaired = Plan::Unpaired { node: at, side, rows: Box::new(partners), matches };
        self.note(SPLIT, "decide in a second step which partners had a match");
        if join.only_tests() {
            let is_whole = !self.prefilters_partners(cut_join);
            return Ok(BranchRows { plan: unpaired, tasks, is_whole, is_folded: is_whole, is_cheap: false, ..hot });
        }
        let keeping_hot_rows = match join.join_type.keeps_unmatched(hot_side) {
            true => [JoinType::Left, JoinType::Right][hot_side],
            false => JoinType::Inner,
        };
        let pairs = self.pairs(cut_join, Some(keeping_hot_rows), hot)?;
        let plan = Plan::Concat { node: at, inputs: vec![pairs.plan, unpaired] };
        Ok(BranchRows { plan, tasks: [pairs.tasks, tasks].concat(), is_cheap: false, ..pairs })
    }

    /// Removes duplicates from the pieces' reports of matched partners, if the reports would overfill a task. Every
    /// piece may report all the partners of its key, so together the reports can outweigh the straggler.
    fn without_repeats(&self, cut_join: CutJoin, hot: &BranchRows, matches: Plan) -> Plan {
        let reported_load = |partition: &usize| {
            let keys = self.context.survey.joined_keys(cut_join.at, *partition).filter(|key| !key.has_null);
            let partners = keys.map(|key| key.rows[cut_join.hot_side.other()] as f64).sum::<f64>();
            let pieces = hot.tasks.iter().filter(|partitions| partitions.contains(partition)).count();
            partners * pieces as f64 * MIN_ROW_LOAD
        };
        let task_load = self.task_load() as f64;
        match self.partitions.iter().any(|partition| reported_load(partition) > task_load) {
            true => Plan::Distinct { partitions: self.wanted_tasks(), rows: Box::new(matches) },
            false => matches,
        }
    }

    /// Fails unless the join of the pieces and the second step are sure to agree on which rows matched. Otherwise a
    /// partner could be lost or come out twice.
    fn require_agreeing_readings(&self, cut_join: CutJoin) -> Result<(), Refusal> {
        let read_twice = |side: Side, cause| Decline::ReadTwice { input: format!("its {side} side"), cause }.into();
        let is_read_twice = |side: &Side| match *side == cut_join.hot_side {
            true => !cut_join.join.only_tests(),
            false => cut_join.reads_partners_twice(),
        };
        for side in Side::BOTH.into_iter().filter(is_read_twice) {
            if let Some(cause) = self.varies_on_second_reading(Rerun::WithinJob, cut_join, side) {
                return Err(read_twice(side, cause));
            }
        }
        // Even where the two steps need not agree, both compute the partners, and so both would run the user's code.
        match self.users_code(cut_join.partners).filter(|_| !cut_join.join.only_tests()) {
            Some(cause) => Err(read_twice(cut_join.hot_side.other(), cause)),
            None => Ok(()),
        }
    }

    /// Returns the reason why a second reading could change a side's rows, or any of their values that the join reads.
    fn varies_on_second_reading(&self, rerun: Rerun, cut_join: CutJoin, side: Side) -> Option<Nondeterminism> {
        let node = self.context.region.nodes[cut_join.at].inputs[side as usize];
        let known = self.repeatability_on(rerun, node);
        // The key's functions count as repeatable, because Spark itself has shuffled the rows by them.
        let of_key = known.of_rows_with(cut_join.join.key(side).columns.iter().copied());
        let of_condition = || known.of_uses(cut_join.join.condition.as_ref()?, &|_| true);
        of_key.or_else(of_condition).or_else(|| self.users_code(node))
    }
}
