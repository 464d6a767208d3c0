//! Chooses which shuffle to cut, and cuts its skewed partitions into pieces.
//!
//! A piece is what a run of map tasks wrote to one partition. A retried map task writes the same rows to the same
//! piece, whatever their values turn out to be, so a cut by position needs no key and moves no row. Only where one map
//! task wrote most of a partition does the cure add a shuffle, which spreads the rows by a hash of their values.

use std::ops::Range;

use itertools::Itertools;
use unskew_model::units::counted;
use unskew_model::{Side, aqe};
use unskew_remedy::Remedy;

use super::branch::{Branch, BranchRows, RowOrder};
use crate::aqe::EVEN_SHARE;
use crate::context::DecisionContext;
use crate::evidence::BlockRuns;
use crate::plan::{Piece, Placement, Plan, Span};
use crate::refusal::Refusal;
use crate::region::Operator;

/// The fewest pieces that we aim to cut a partition into. A cure costs a pass over the rows, which a task that is only
/// a few times shorter would not repay.
const FEWEST_PIECES: u64 = 16;
const MAX_PIECES: u64 = 10_000;
/// The largest share of a partition that one piece may hold. Above this share, spreading the rows by a hash is worth
/// the extra shuffle.
const MOST_IN_A_PIECE: f64 = 0.6;
/// The largest share of the straggler's load that a cure may leave in one task.
const MOST_LEFT: f64 = 0.75;
/// The largest share of the straggler's load that evenly sized pieces may leave in one task. Above this share the
/// partners are the straggler, and a cut would only read them repeatedly.
const MOST_LEFT_BY_EVEN_PIECES: f64 = 0.6;
/// How many times as large as the other side of a join a side must be for us to cut it, if cutting that side needs a
/// second step.
const COST_OF_SECOND_STEP: u64 = 4;

/// Returns the shuffle below `node` that contributes most to a partition's load.
pub(super) fn shuffle_to_cut(context: DecisionContext, node: usize, partition: usize) -> usize {
    let inputs = &context.region.nodes[node].inputs;
    let join = match &context.region.nodes[node].operator {
        Operator::Read { shuffle } => return *shuffle,
        Operator::Join(join) => join,
        _ => {
            let largest = inputs.iter().max_by_key(|input| context.work(**input, partition));
            return shuffle_to_cut(context, *largest.expect("only a shuffle is read without an input"), partition);
        }
    };
    let works = Side::BOTH.map(|side| context.work(inputs[side as usize], partition));
    let multiplies = context.survey.pairs_load(node, partition) > 2 * works.into_iter().fold(0, u64::saturating_add);
    let top_key = context.survey.joined_keys(node, partition).max_by_key(|key| key.pairs).filter(|_| multiplies);
    let weight = |side: &Side| {
        let size = top_key.map_or(works[*side], |key| key.rows[*side]);
        size.saturating_mul(if join.distributes_over(*side) { COST_OF_SECOND_STEP } else { 1 })
    };
    let side = [Side::Right, Side::Left].into_iter().max_by_key(weight).unwrap_or(Side::Left);
    shuffle_to_cut(context, inputs[side as usize], partition)
}

/// Cuts a partition into about `wanted` pieces. Every map task is in exactly one piece.
fn cut(blocks: &BlockRuns, wanted: u64) -> Vec<Piece> {
    let target = blocks.bytes.iter().sum::<u64>().div_ceil(wanted.max(1)).max(1);
    aqe::split(blocks.bytes.iter().copied(), target)
        .into_iter()
        .map(|(runs, bytes)| piece(blocks, runs, bytes))
        .collect()
}

/// Returns the smallest possible pieces: one for each run of map tasks that wrote any bytes to the partition.
pub(super) fn one_piece_per_run(blocks: &BlockRuns) -> Vec<Piece> {
    let filled = blocks.bytes.iter().enumerate().filter(|(_, bytes)| **bytes > 0);
    filled.map(|(run, bytes)| piece(blocks, run..run + 1, *bytes)).collect()
}

fn piece(blocks: &BlockRuns, runs: Range<usize>, bytes: u64) -> Piece {
    let start = runs.start.checked_sub(1).map_or(0, |earlier| blocks.ends[earlier]);
    Piece { partition: blocks.partition, maps: Span { start, end: blocks.ends[runs.end - 1] }, bytes }
}

/// The pieces of one partition of the shuffle that is cut, and their loads.
struct PartitionPieces {
    pieces: Vec<Piece>,
    wanted: u64,
    /// The load that the pieces divide among themselves.
    cut_load: u64,
    /// The load that every piece has to read again, such as that of a join's partners.
    repeated_load: u64,
    /// The largest share of `cut_load` that one piece may have.
    largest_share: f64,
    /// Whether the partition's joins make far more pairs than the partition has rows.
    multiplies: bool,
}

impl PartitionPieces {
    /// Returns the share of the straggler's load that a task is left with, if the task's piece holds `share` of the cut
    /// side.
    fn left_with(&self, share: f64) -> f64 {
        let (cut, repeated) = (self.cut_load as f64, self.repeated_load as f64);
        (share * cut + repeated) / (cut + repeated)
    }
}

impl Branch<'_> {
    /// Plans the read of the shuffle at node `at` in pieces. If the pieces are too uneven, a shuffle spreads their rows
    /// by a hash.
    pub(super) fn pieces(&mut self, at: usize) -> Result<BranchRows, Refusal> {
        let sized = self.sized()?;
        let (by_position, worst) = (self.by_position(at, &sized), worst_of(&sized));
        let operator = self.context.region.operators_from(at).next().map(|at| &self.context.region.nodes[at].operator);
        if worst.left_with(1.0 / worst.wanted as f64) > MOST_LEFT_BY_EVEN_PIECES {
            return Err(Refusal::LargePartners);
        }
        // Uneven pieces do no harm ahead of a window's recipe or a sort, which shuffles the rows again anyway.
        if matches!(operator, Some(Operator::Window(_) | Operator::GroupLimit | Operator::Sort { .. })) {
            return Ok(by_position);
        }
        // An aggregate's partial step costs no more for each row than spreading the rows by a hash would.
        let may_spread_by_hash = !matches!(operator, Some(Operator::Aggregate(_)));
        let is_uneven = worst.largest_share > if worst.multiplies { EVEN_SHARE } else { MOST_IN_A_PIECE };
        let rows = match (is_uneven && may_spread_by_hash).then(|| self.columns_to_hash(at)) {
            Some(Ok(columns)) => {
                let partitions = sized.iter().map(|partition| partition.wanted).sum::<u64>().min(MAX_PIECES) as usize;
                let rows = Box::new(by_position.plan.clone());
                self.mixed(
                    Plan::Shuffle { by: Placement::Hash { columns }, partitions, rows },
                    partitions,
                    &by_position,
                )
            }
            _ if worst.left_with(worst.largest_share) <= MOST_LEFT => by_position,
            Some(Err(refusal @ Refusal::Declined(_))) => return Err(refusal),
            _ if is_uneven => return Err(Refusal::OneMapTask),
            _ => return Err(Refusal::LargePartners),
        };
        if operator.is_none() {
            let pieces = counted(rows.tasks.len() as u64, "piece");
            self.note(Remedy::Rebalance, format!("write it in {pieces}, each as files of its own"));
        }
        Ok(rows)
    }

    /// Plans the read of the shuffle at node `at` in pieces by position, however uneven the pieces are.
    pub(super) fn plain_pieces(&self, at: usize) -> Result<BranchRows, Refusal> {
        self.sized().map(|sized| self.by_position(at, &sized))
    }

    /// Returns the largest share that one piece holds of the branch's worst partition.
    pub(super) fn largest_share(&self) -> Result<f64, Refusal> {
        self.sized().map(|sized| worst_of(&sized).largest_share)
    }

    fn by_position(&self, at: usize, sized: &[PartitionPieces]) -> BranchRows {
        let pieces = sized.iter().flat_map(|partition| partition.pieces.clone()).collect_vec();
        BranchRows {
            tasks: pieces.iter().map(|piece| vec![piece.partition]).collect(),
            plan: Plan::Pieces { node: at, pieces },
            is_whole: false,
            is_folded: false,
            is_cheap: worst_of(sized).largest_share <= EVEN_SHARE,
            order: RowOrder::Arrival,
        }
    }

    fn sized(&self) -> Result<Vec<PartitionPieces>, Refusal> {
        let task_load = self.task_load();
        self.partitions.iter().map(|partition| self.size(*partition, task_load).ok_or(Refusal::NoHotKey)).collect()
    }

    fn size(&self, partition: usize, task_load: u64) -> Option<PartitionPieces> {
        let DecisionContext { region, survey, evidence, .. } = self.context;
        let (shuffle, load) = (&region.shuffles[self.shuffle], survey.loads[self.shuffle].partitions[partition]);
        let cut_load = self.path().map(|at| survey.pairs_load(at, partition)).fold(load, u64::max);
        let repeated_load = self.repeated_load(partition);
        // The number of pieces is limited so that reading the partners for all pieces costs at most twice the load that
        // is cut.
        let most = (cut_load.saturating_mul(2) / repeated_load.max(1)).max(2);
        let wanted = self.tasks_for(cut_load, task_load).min(most);
        let pieces = cut(evidence.shuffles[self.shuffle].blocks_of(partition)?, wanted);

        let bytes = || pieces.iter().map(|piece| piece.bytes);
        let by_bytes = bytes().max()?.max(1) as f64 / bytes().sum::<u64>().max(1) as f64;
        let multiplies = cut_load > 2 * load;
        let by_key = match shuffle.keys_in(partition).max_by_key(|key| shuffle.key_load(key)) {
            Some(key) if 2 * shuffle.key_load(key) > load => key.largest_map_share,
            // Block sizes do not show where a key lies if the key is a small part of them, so the key may well be in
            // one piece.
            Some(key) if multiplies => (key.largest_map_share * shuffle.map_tasks as f64 * by_bytes).min(1.0),
            _ => 0.0,
        };
        Some(PartitionPieces {
            pieces,
            wanted,
            cut_load,
            repeated_load,
            largest_share: by_bytes.max(by_key),
            multiplies,
        })
    }

    /// Returns the load that a task should have, by AQE's rule: the larger of the advisory size and the mean of the
    /// unskewed partitions.
    pub(super) fn task_load(&self) -> u64 {
        let DecisionContext { region, survey, session, .. } = self.context;
        let ordinary = (0..region.partitions()).filter(|at| !survey.is_skewed_at(*at)).map(|at| survey.load(at));
        let (total, count) = ordinary.fold((0_u64, 0), |(total, count), load| (total.saturating_add(load), count + 1));
        session.advisory_size().max(total / count.max(1))
    }

    /// Returns the number of tasks to divide `load` among. A write makes a file of each piece, so a region that only
    /// feeds a write gets no more pieces than `task_load` calls for.
    fn tasks_for(&self, load: u64, task_load: u64) -> u64 {
        let only_writes = self.context.region.nodes.iter().all(|node| node.kind().is_none());
        load.div_ceil(task_load).clamp(if only_writes { 2 } else { FEWEST_PIECES }, MAX_PIECES)
    }

    /// Returns the number of partitions for a shuffle of all the branch's rows.
    pub(super) fn wanted_tasks(&self) -> usize {
        let DecisionContext { survey, session, .. } = self.context;
        let load = self.partitions.iter().map(|at| survey.load(*at)).fold(0, u64::saturating_add);
        let most = session.conf().shuffle_partitions().max(session.cluster.cores).max(FEWEST_PIECES as usize);
        (self.tasks_for(load, self.task_load()) as usize).min(most)
    }
}

/// Returns the partition whose largest piece has the greatest load.
fn worst_of(sized: &[PartitionPieces]) -> &PartitionPieces {
    let longest = |partition: &&PartitionPieces| (partition.largest_share * partition.cut_load as f64) as u64;
    sized.iter().max_by_key(longest).expect("a branch has a partition")
}
