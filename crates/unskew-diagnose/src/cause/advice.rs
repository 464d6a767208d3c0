//! Advice that more than one cause gives.

use unskew_model::node::NodeKind;
use unskew_model::units::size_setting;
use unskew_model::{SparkVersion, conf};
use unskew_remedy::Remedy;

use crate::Advice;
use crate::chain::OperatorChain;
use crate::load::TaskLoad;
use crate::plan::PlanNode;
use crate::stage::StageView;

const ICEBERG_ADVISORY_SIZE: &str = "spark.sql.iceberg.advisory-partition-size";
/// The number of tasks into which the advice splits a write's largest task. More tasks would end the write sooner on
/// many cores, but leave more and smaller files.
const PIECES_OF_A_WRITE: u64 = 8;

/// Returns the advice for `applyInPandas` and similar operators, whose groups no rewrite can split. `None` for any
/// other node.
pub fn for_user_function(node: Option<PlanNode>) -> Option<Advice> {
    let node = node.filter(|node| matches!(node.kind, NodeKind::UserFunction(_)))?;
    let description = format!(
        "{} hands all of a key's rows to one call of your function, so neither AQE nor a rewrite can cut them. \
        If the function can work on parts, add a second column to the grouping, such as a day or pmod(hash(id), 32), \
        and combine the parts' results",
        node.name
    );
    Some(Advice::new("split_group", description))
}

/// Returns the advice for a step that sees a whole partition, and may rely on finding all of a key's rows there.
pub fn for_whole_partitions(step: &str) -> Advice {
    let description = format!(
        "{step} may count on having all of a key's rows in one task, so we offer no rewrite. If it can work on parts, \
        add a second column to the key, such as a day or pmod(hash(id), 32), and combine the parts' results"
    );
    Advice::new("split_group", description)
}

/// Returns the advice for a skewed window. The window remedy declines an input that a retried task could change, so the
/// advice then says to store that input first.
pub fn for_window(cure: &str, exchange: Option<PlanNode>) -> Advice {
    if !exchange.is_some_and(|exchange| OperatorChain::of(exchange).has_nondeterministic_input()) {
        return Advice::of(Remedy::Window, cure);
    }
    let store =
        "Store the window's input first, as localCheckpoint() does, since a retried task may give it other rows";
    Advice::of(Remedy::Window, format!("{cure}. {store}"))
}

/// Returns the advice for the join of a `MERGE`. Spark plans that join itself, so the user has no call to replace.
pub fn for_merge() -> Advice {
    let description = "the join belongs to a MERGE, so it cannot be rewritten. Keep one source row for each key, \
        leave out placeholder keys, and put the target's partition columns in ON, so that fewer of its rows are joined";
    Advice::changing_results("narrow_merge", description)
}

/// Whether Iceberg asked for this exchange. Iceberg asks Spark for a shuffle before a write, whatever the job has done
/// to the rows.
pub fn is_icebergs(view: &StageView, exchange: PlanNode) -> bool {
    let is_written = exchange.above_in_stage().any(|node| node.text.contains("IcebergWrite"));
    // Before Spark 3.4, Iceberg's shuffle looks like a repartition that the job asked for.
    is_written
        && exchange.reading_operator().1.is_none()
        && (exchange.is_rebalance() || view.conf.version < SparkVersion(3, 4))
}

/// Returns the advice for a shuffle that distributes a write's rows, and that a `REBALANCE` hint would not improve on.
/// `None` for any other shuffle.
pub fn for_write(view: &StageView, exchange: PlanNode, load: &TaskLoad) -> Option<Advice> {
    let size = (load.shuffled.bytes / PIECES_OF_A_WRITE).max(1);
    let effect = "so that AQE cuts the large task. The files get smaller, here and in the session's later writes";
    let writers = view.writer_of(exchange).map_or(usize::MAX, |maps| maps.successes().count());
    let is_uncut = exchange.was_split() && load.shuffled.bytes > 2 * view.conf.number(conf::ADVISORY_SIZE);
    match (is_icebergs(view, exchange), exchange.is_rebalance()) {
        (is_icebergs, true) if writers == 1 || (is_uncut && !is_icebergs) => {
            let description = "AQE cuts a partition only between map tasks, and too few wrote this one. Put a \
                repartition(n), with no columns, before the REBALANCE or the write";
            Some(Advice::new("repartition", description))
        }
        (true, true) => {
            let description = format!(
                "Iceberg shuffles the rows itself, whatever the job did before. Lower its own advisory size, {effect}"
            );
            Some(Advice::new("iceberg_advisory_size", description).setting(ICEBERG_ADVISORY_SIZE, size))
        }
        (true, false) => {
            let description = "Iceberg shuffles the rows itself, whatever the job did before, and AQE may not cut \
                that shuffle before Spark 3.4. Set the table's write.distribution-mode to range, with a sort order";
            Some(Advice::new("iceberg_distribution", description))
        }
        (false, true) => {
            let description = format!("this is a REBALANCE already. Lower the advisory size, {effect}");
            Some(Advice::new("advisory_size", description).setting(conf::ADVISORY_SIZE, size_setting(size)))
        }
        (false, false) => None,
    }
}
