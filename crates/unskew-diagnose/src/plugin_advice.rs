//! Advises turning the plug-in on, where the plug-in would cure the finding.

use itertools::Itertools;
use unskew_eventlog::Metric;
use unskew_model::file_write::FileWrite;
use unskew_model::plugin::{self, MIN_ROW_LOAD};
use unskew_model::units::size_setting;
use unskew_model::{OperatorKind, conf, same_name};

use crate::author::Author;
use crate::load::TaskLoad;
use crate::plan::PlanNode;
use crate::plan_text::{attributes_in, split};
use crate::stage::StageView;
use crate::{Advice, Cause, Finding};

/// Whether the plug-in is off, and would look at this stage's shuffles if it were on. The plug-in skips streams, and
/// the shuffles of another engine.
pub fn would_inspect(view: &StageView) -> bool {
    plugin::SPARK_LINES.contains(&view.conf.version)
        && view.conf.adaptive()
        && !view.index.application.has_plugin
        && !view.is_in_stream()
        && view.inputs.iter().all(|(exchange, _)| exchange.name == "Exchange")
}

/// Adds the advice to turn the plug-in on, if it would run and has a remedy for the operator. For a task under the
/// plug-in's size threshold, the advice is given only if the user has no code to change.
pub fn advise(finding: &mut Finding, view: &StageView) {
    let can_cut = finding.remedies.iter().any(|advice| advice.remedy.is_some() || advice.name == "narrow_merge")
        && !view.inputs.is_empty()
        && view.inputs.iter().all(|(exchange, _)| is_cuttable(*exchange, finding.operator));
    let load = |task_load: &TaskLoad| {
        let produced = view.running.iter().filter(|node| node.kind.is_shuffle_join());
        let produced = produced.map(|join| task_load.task.update(join.metric(Metric::OutputRows))).max().unwrap_or(0);
        task_load.shuffled.bytes.max((task_load.shuffled.records.max(produced) as f64 * MIN_ROW_LOAD) as u64)
    };
    let largest = view.loads.iter().map(load).max().unwrap_or(0);
    let is_large = largest > view.conf.number(conf::SKEW_THRESHOLD);
    let is_of_shuffle = matches!(finding.cause, Cause::KeySkew | Cause::JoinExplosion | Cause::SinglePartition)
        && !finding.plan.is_empty()
        && view.loads.iter().all(|task_load| task_load.scanned.records == 0);
    let is_of_library = finding.origin.author == Author::Library;
    let has_no_line = is_of_library || finding.origin.is_merge;
    if !(would_inspect(view) && can_cut && is_of_shuffle && (is_large || has_no_line)) {
        return;
    }
    let why = if is_of_library { "a library runs this query, so " } else { "" };
    let description = format!(
        "{why}change no code, and turn on the Spark plug-in, with unskew-spark-{}.jar. It names the key, and cures it \
        or says why not",
        view.conf.version
    );
    let mut advice = Advice::new("plugin", description).setting("spark.plugins", plugin::CLASS);
    if !is_large {
        advice = advice.setting(conf::SKEW_THRESHOLD, size_setting(largest / 2));
    }
    finding.remedies.push(advice);
}

/// Whether the write in an exchange's stage, if there is one, lets the plug-in cut the operator's hot key apart.
fn is_cuttable(exchange: PlanNode, operator: OperatorKind) -> bool {
    let key_columns = exchange.shuffle().keys.into_iter().flat_map(attributes_in).map(|(name, _)| name).collect_vec();
    let writes = exchange.above_in_stage().filter(|node| node.name.contains("InsertIntoHadoopFsRelation"));
    let mut writes = writes.filter_map(|node| file_write(node.arguments(), &key_columns));
    match operator {
        OperatorKind::Join => true,
        OperatorKind::Repartition => writes.any(|write| write.lets_repartition_be_cut()),
        _ => writes.all(|write| write.may_split_a_key()),
    }
}

/// Reads a write's facts from its node's arguments. Spark prints only those that are set, in this order:
///
/// ```text
/// path, [static partitions], ifPartitionNotExists, [partition columns], 4 buckets, bucket columns: [..], format, ..
/// ```
fn file_write(arguments: &str, key_columns: &[&str]) -> Option<FileWrite> {
    let arguments = split(arguments, ", ");
    let after_flag = &arguments[arguments.iter().position(|argument| matches!(*argument, "false" | "true"))? + 1..];
    let folders = after_flag.first().filter(|list| list.starts_with('[')).map_or("", |list| list);
    let is_folder = |column: &&str| attributes_in(folders).any(|(folder, _)| same_name(folder, column));
    let format_at = after_flag.iter().position(|argument| !argument.starts_with('[') && !argument.contains(' '))?;
    Some(FileWrite {
        format: after_flag[format_at].to_lowercase(),
        is_bucketed: after_flag[..format_at].iter().any(|argument| argument.ends_with(" buckets")),
        has_folder_per_key: !key_columns.is_empty() && key_columns.iter().all(is_folder),
    })
}
