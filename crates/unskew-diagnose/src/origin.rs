//! Finds where in the user's code a stage comes from, as far as the log tells.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use unskew_eventlog::Execution;
use unskew_model::node::NodeKind;

use crate::author::Author;
use crate::index::{DBT_SESSION, MATERIALIZING};
use crate::plan::PlanNode;
use crate::stage::StageView;

/// The packages whose stack frames are not the user's code.
const LIBRARIES: [&str; 9] =
    ["java.", "jdk.", "sun.", "scala.", "py4j.", "org.apache.", "io.delta.", "com.databricks.", "io.grpc."];
/// The files whose call sites are not the user's code.
const LIBRARY_FILES: [&str; 11] = [
    DBT_SESSION,
    "AccessorImpl.java",
    "Accessor.java",
    "CompletableFuture.java",
    "FutureTask.java",
    "ThreadPoolExecutor.java",
    "Thread.java",
    "DatabricksLogging.scala",
    "/pyspark/",
    "/py4j/",
    "/unskew/_",
];
const MAX_DESCRIPTION_BYTES: usize = 300;
const NO_LINE: &str = "the log has no line of your code, as PySpark records none for a write, count() or show(). \
    Before that call, put spark.sparkContext.setJobDescription(\"what it does\"), or on Spark Connect spark.addTag(\"step\")";

/// What the log tells of the code that ran a stage.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Origin {
    /// The action and the user's line, such as `save at Job.scala:24`.
    pub call_site: Option<String>,
    /// The job's description, which SQL front ends set to the statement.
    pub description: Option<String>,
    pub job_group: Option<String>,
    pub job_tags: Vec<String>,
    /// The dbt model's `node_id`, from the comment that dbt adds to a query. dbt's session method logs no such comment,
    /// so there this is the name of the table that the model writes.
    pub dbt_model: Option<String>,
    /// The notebook or script, on Databricks.
    pub notebook: Option<String>,
    /// The tables below each input of the operator: for a join, the left side's and the right side's.
    pub reads: Vec<Vec<String>>,
    /// The table or folder that the query writes.
    pub writes: Option<String>,
    /// Advice on how to get the code's location into the log. Null if the log has a location already.
    pub hint: Option<String>,
    /// Whether the operator is part of a `MERGE`, and so is not a call in the user's code.
    #[serde(skip)]
    pub is_merge: bool,
    #[serde(skip)]
    pub author: Author,
}

impl Origin {
    /// Returns the origin of a stage. `operator` is the node that stalled, if one is known.
    pub(crate) fn of(view: &StageView, operator: Option<PlanNode>) -> Self {
        let (job, executions) = (view.job, view.executions().collect_vec());
        let described = executions
            .iter()
            .map(|execution| &execution.description)
            .chain(job.and_then(|job| job.description.as_ref()));
        let (sites, descriptions): (Vec<&String>, Vec<_>) = described.partition(|text| is_call_site(text));
        // A stage is named after the action, unless AQE started the stage from one of AQE's threads.
        let sites = job.and_then(|job| job.call_site.as_ref()).into_iter().chain(sites).chain([&view.stage.name]);
        let of_stack = executions.iter().find_map(|execution| caller(execution));
        // Delta sets descriptions for its own steps, and Spark Connect for its requests, so those are not the user's.
        let is_written_by_user = |text: &&&String| {
            !text.is_empty()
                && !["Delta: ", "MERGE operation", "Spark Connect - "].iter().any(|prefix| text.starts_with(prefix))
        };
        let description = descriptions.iter().find(is_written_by_user);
        let mut origin = Self {
            call_site: sites.into_iter().find(|site| is_users_call_site(site)).cloned().or(of_stack),
            description: description.map(|text| first_words(&without_dbt_comment(text))),
            job_group: job.and_then(|job| job.group.clone()),
            job_tags: job.iter().flat_map(|job| &job.tags).flat_map(|tags| users_tags(tags)).collect(),
            dbt_model: description.and_then(|text| dbt_model(text)),
            notebook: job.and_then(|job| job.notebook.clone()),
            reads: reads(view, operator),
            writes: executions.iter().find_map(|execution| written(execution)),
            hint: None,
            is_merge: operator.is_some_and(|node| is_join_of_merge(view, node)),
            author: Author::default(),
        };
        if view.index.is_dbt_session && origin.dbt_model.is_none() {
            let table = origin.writes.as_ref().and_then(|name| name.rsplit(['.', '/']).next());
            origin.dbt_model = table.map(|name| name.trim_end_matches("__dbt_tmp").into());
        }
        origin.author = Author::of(view, operator, &origin);
        let labels = [&origin.call_site, &origin.description, &origin.dbt_model];
        let is_placed = labels.iter().any(|label| label.is_some()) || !origin.job_tags.is_empty();
        origin.hint = (!is_placed).then(|| NO_LINE.into());
        origin
    }

    /// One line that says where the stage comes from: the user's description, or else the call site, or else whatever
    /// Spark logged.
    pub(crate) fn source(&self, view: &StageView) -> String {
        let logged = || {
            let described = view.executions().map(|execution| &execution.description).find(|text| !text.is_empty());
            first_words(described.unwrap_or(&view.stage.name))
        };
        self.description.clone().or(self.call_site.clone()).unwrap_or_else(logged)
    }
}

/// The file and line of `method at File.scala:12`.
fn place_of(text: &str) -> Option<(&str, u32)> {
    let (method, place) = text.split_once(" at ")?;
    let (file, line) = place.rsplit_once(':').filter(|_| !method.contains(' ') && !place.contains('\n'))?;
    Some((file, line.parse().ok()?))
}

/// Returns the action in a call site, such as the `save` of `save at Job.scala:24`. Returns `None` for other text,
/// since a stage may be named after a compiled function, or anything that its user set.
pub fn action_of(call_site: &str) -> Option<&str> {
    let (action, _) = call_site.split_once(" at ").filter(|_| is_call_site(call_site))?;
    action.chars().all(|c| c.is_ascii_alphanumeric() || c == '_').then_some(action)
}

fn is_call_site(text: &str) -> bool {
    place_of(text).is_some()
}

fn is_users_call_site(text: &str) -> bool {
    place_of(text)
        .is_some_and(|(file, line)| line > 0 && !LIBRARY_FILES.iter().any(|library_file| file.contains(library_file)))
}

/// Returns the user's call site from an execution's call stack, whose frames read
/// `package.Class.method(File.scala:12)`. A job description hides the call site, but not the stack.
fn caller(execution: &Execution) -> Option<String> {
    let (called, caller) = execution.call_stack.split_once('\n')?;
    let (class, place) = caller.rsplit('/').next()?.strip_suffix(')')?.split_once('(')?;
    let site = format!("{} at {place}", called.split('(').next()?.rsplit('.').next()?);
    (is_users_call_site(&site) && !LIBRARIES.iter().any(|package| class.starts_with(package))).then_some(site)
}

/// Returns the job tags that the user set. Spark adds tags of its own, and puts a prefix before a session's tags.
fn users_tags(tags: &str) -> Vec<String> {
    let users_tag = |tag: &str| match tag.split_once("_Tag_").filter(|_| tag.starts_with("SparkConnect_SessionTag")) {
        Some((_, tag)) => Some(tag.to_owned()),
        None if tag.starts_with("spark-session-") => Some(tag.split_once("-thread-")?.1.get(37..)?.to_owned()),
        None => (!tag.starts_with("SparkConnect_") && !tag.starts_with("broadcast exchange")).then(|| tag.to_owned()),
    };
    tags.split(',').filter_map(users_tag).filter(|tag| !tag.is_empty()).collect()
}

fn dbt_comment(text: &str) -> Option<&str> {
    let start = text.find(r#"/* {"app": "dbt""#)?;
    Some(text[start..].find("*/").map_or(&text[start..], |end| &text[start..start + end + 2]))
}

fn dbt_model(text: &str) -> Option<String> {
    Some(dbt_comment(text)?.split_once(r#""node_id": ""#)?.1.split_once('"')?.0.to_owned())
}

fn without_dbt_comment(text: &str) -> String {
    dbt_comment(text).map_or(text.to_owned(), |comment| text.replace(comment, ""))
}

/// Shortens a description to one line of whole words. Half of a URL would keep its password from being recognised and
/// hidden.
fn first_words(text: &str) -> String {
    let mut length = 0;
    let fits = |word: &&str| {
        length += word.len() + 1;
        length <= MAX_DESCRIPTION_BYTES
    };
    // A stream's description is HTML, for the Spark UI.
    let lines = ["<br/>", "<br />", "<br>"].iter().fold(text.to_owned(), |text, tag| text.replace(tag, " "));
    let kept = lines.split_whitespace().take_while(fits).join(" ");
    if length > MAX_DESCRIPTION_BYTES { format!("{kept} …") } else { kept }
}

fn reads(view: &StageView, operator: Option<PlanNode>) -> Vec<Vec<String>> {
    let below = |node: PlanNode| {
        let checkpoints = node.subtree().filter_map(|scan| view.checkpointed(scan));
        checkpoints.chain([node]).flat_map(|root| view.index.table_names(root)).collect_vec()
    };
    match operator {
        Some(join) if join.kind.is_join() => join.inputs().map(below).collect(),
        Some(other) => vec![below(other)],
        None => {
            let nodes = view.running.iter().copied().chain(view.inputs.iter().map(|(exchange, _)| *exchange));
            vec![nodes.flat_map(below).sorted().dedup().collect()]
        }
    }
}

/// Whether a join is the one that Spark plans for a `MERGE`. Any join below the topmost is the user's own, in the
/// source of the `MERGE`.
fn is_join_of_merge(view: &StageView, join: PlanNode) -> bool {
    let mut nodes = view.executions().flat_map(|execution| &execution.plans).flat_map(|plan| &plan.nodes);
    let mut above = join.ancestors().take_while(|node| node.kind != NodeKind::Subquery);
    nodes.any(|node| node.name.contains("MergeInto") || node.name == "MergeRows")
        && !above.any(|node| node.kind.is_join())
        && !view.execution.is_some_and(|execution| execution.description.ends_with(MATERIALIZING))
}

/// The table or folder that an execution writes.
pub fn written(execution: &Execution) -> Option<String> {
    let plan = execution.plans.last().filter(|plan| !plan.nodes.is_empty())?;
    PlanNode { plan, id: 0 }.descent().take(4).find_map(|node| node.written_table(&|| plan.description()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_users_own_lines_and_tags_count() {
        for site in ["collect at /jobs/daily report.py:12", "parquet at Payouts.scala:24", "count at <console>:27"] {
            assert!(is_users_call_site(site), "{site}");
        }
        for site in ["save at <unknown>:0", "run at CompletableFuture.java:1768", "meet me at 10:30", "nightly"] {
            assert!(!is_users_call_site(site), "{site}");
        }
        let id = "0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f";
        let tags = format!(
            "spark-session-{id},spark-session-{id}-execution-root-id-3,spark-session-{id}-thread-{id}-load,by hand,\
            SparkConnect_OperationTag_User_a_Session_{id},SparkConnect_SessionTag_User_a_Session_{id}_Tag_score"
        );
        assert_eq!(users_tags(&tags), ["load", "by hand", "score"]);
    }
}
