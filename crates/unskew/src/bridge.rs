//! The entry point for the Python package. Requests and answers are JSON, so that the native module needs to know none
//! of their types.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::{Value, json};
use unskew_engine::from_rewrite;
use unskew_live::{self as live, Layer, Parameters, Program, Question, Remote, StandIn, WindowArguments};
use unskew_model::key::{WARNING_RATIO, max_over_mean};
use unskew_model::units::{count, counted, over, parse_size, ratio};
use unskew_model::{KeyValues, SparkConf, conf};
use unskew_remedy::recipe::On;
use unskew_remedy::{Cluster, Decline, HotSide};

use crate::report::{self, Printable, Report, mask, secrets};
use crate::request::{DiagnoseRequest, Format, ProfileRequest, Reporting};
use crate::{diagnose, profile};

pub use unskew_data::{Error, Result, STACK_BYTES, Watch};

/// A callback that puts a question to Spark. It returns the JSON `{"rows": ..}` or `{"declined": reason}`.
pub type Ask<'a> = &'a (dyn Fn(String) -> Result<String> + Sync);

struct PythonSession<'a>(Ask<'a>);

impl live::Spark for PythonSession<'_> {
    fn ask(&self, question: Question, program: &Program) -> unskew_rewrite::Result<Vec<KeyValues>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum SparkReply {
            Rows(Vec<KeyValues>),
            Declined(String),
        }
        let failed = |error: &dyn std::error::Error| unskew_rewrite::Error::Engine(error.to_string());
        let answer =
            self.0(json!({ "question": question, "program": program }).to_string()).map_err(|error| failed(&error))?;
        match serde_json::from_str(&answer).map_err(|error| failed(&error))? {
            SparkReply::Rows(rows) => Ok(rows),
            SparkReply::Declined(reason) => Err(Decline::Engine(reason).into()),
        }
    }
}

#[derive(Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
enum BridgeRequest {
    /// Returns the names of the Spark settings that a rewrite needs.
    Settings,
    /// Returns a diagnosis in every format. With `on_spark`, the Spark session counts the keys.
    Diagnose {
        request: DiagnoseRequest,
        on_spark: bool,
    },
    /// Returns a profile in every format. With `on_spark`, the profile is of the DataFrame `input` instead of a path.
    Profile {
        request: ProfileRequest,
        on_spark: bool,
    },
    PartitionStats {
        label: String,
        partition_rows: Vec<u64>,
    },
    /// Reads a join's condition back as SQL from a plan. See [`unskew_diagnose::trace::join_condition`].
    Condition {
        plan: String,
    },
    /// Reads a sort key back as SQL from a plan. See [`unskew_diagnose::trace::sort_order`].
    Order {
        plan: String,
    },
    CheckJoinType {
        how: String,
    },
    WindowLayers(WindowArguments),
    Rewrite {
        operator: DropInOperator,
        choice: RewriteOptions,
    },
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum DropInOperator {
    Join { on: On, how: String },
    Aggregate { by: Vec<String>, results: Vec<String> },
    Window { layers: Vec<Layer> },
    Rebalance { by: Vec<String>, may_hint: bool },
    Sort { by: Vec<String> },
    Query { text: String, parameters: Option<Parameters> },
}

#[derive(Deserialize)]
struct RewriteOptions {
    spark_version: String,
    settings: BTreeMap<String, String>,
    remedy: String,
    hot_keys: Option<Vec<KeyValues>>,
    hot_sides: Vec<HotSide>,
    max_broadcast: String,
    cores: Option<usize>,
    is_connect: bool,
    stand_ins: HashMap<String, StandIn>,
}

pub fn call(request: &str, ask: Ask, watch: &Watch) -> Result<String> {
    let spark = PythonSession(ask);
    let columns = |frame: &str| Remote::of_frames(&spark).frame_columns(frame).map_err(from_rewrite);
    let answer = match serde_json::from_str(request)
        .map_err(|error| Error::Usage(format!("an argument is not valid: {error}")))?
    {
        BridgeRequest::Settings => conf::modelled().collect(),
        BridgeRequest::Diagnose { mut request, on_spark } => {
            // The format is set to HTML because only then does a diagnosis keep the tasks that its charts need.
            request.reporting.format = Format::Html;
            let spark = on_spark.then_some(&spark as &(dyn live::Spark + Sync));
            in_every_format(diagnose::diagnose(&request, spark, watch), &request.reporting)?
        }
        BridgeRequest::Profile { request, on_spark } => {
            let profile =
                if on_spark { profile::of_frame(&request, &spark) } else { profile::of_table(&request, watch) };
            in_every_format(profile, &request.reporting)?
        }
        BridgeRequest::PartitionStats { label, partition_rows } => partition_stats(&label, &partition_rows),
        BridgeRequest::CheckJoinType { how } => json!(live::join_type(&how).map_err(from_rewrite)?),
        BridgeRequest::WindowLayers(call) => json!(call.layers().map_err(from_rewrite)?),
        BridgeRequest::Order { plan } => {
            let order = unskew_diagnose::trace::sort_order(&plan, &columns("input")?);
            order
                .map_err(|stop| Error::Declined(format!("we cannot read its order past {stop}; pass it as SQL text")))?
                .into()
        }
        BridgeRequest::Condition { plan } => {
            let sides = [columns("left")?, columns("right")?];
            let condition = unskew_diagnose::trace::join_condition(&plan, &sides);
            condition.map_err(|stop| Error::Declined(format!("we cannot read its condition past {stop}")))?.into()
        }
        BridgeRequest::Rewrite { operator, choice } => json!(rewrite(&operator, choice, &spark)?),
    };
    Ok(answer.to_string())
}

fn rewrite(operator: &DropInOperator, choice: RewriteOptions, spark: &PythonSession) -> Result<live::RewriteAnswer> {
    let mut conf = SparkConf::new(choice.spark_version.parse().map_err(Error::Usage)?);
    // A value that cannot be parsed, such as a vendor's "auto", leaves the default in place.
    choice.settings.iter().for_each(|(name, value)| drop(conf.set(name, value)));
    let max_broadcast = parse_size(&choice.max_broadcast).and_then(|size| size.try_into().ok());
    let not_a_size = || Error::Usage(format!("max_broadcast takes a size such as 64MB, not {}", choice.max_broadcast));
    let (cluster, stand_ins, is_connect) = (Cluster::new(conf, choice.cores), choice.stand_ins, choice.is_connect);
    let choice = unskew_remedy::Choice {
        remedy: (choice.remedy != "auto").then(|| choice.remedy.parse()).transpose().map_err(Error::Usage)?,
        is_for_one_operator: false,
        small_side: None,
        avoids_union: false,
        weighs_prices: choice.cores.is_some(),
        max_broadcast: max_broadcast.ok_or_else(not_a_size)?,
        hot_keys: choice.hot_keys,
        hot_sides: choice.hot_sides,
    };
    let request = live::RewriteRequest { spark, cluster, choice, is_connect, stand_ins };
    let answer = match operator {
        DropInOperator::Join { on, how } => live::join(&request, on, how),
        DropInOperator::Aggregate { by, results } => live::aggregate(&request, by, results),
        DropInOperator::Window { layers } => live::window(&request, layers),
        DropInOperator::Rebalance { by, may_hint } => live::rebalance(&request, by, *may_hint),
        DropInOperator::Sort { by } => live::sort(&request, by),
        DropInOperator::Query { text, parameters } => live::sql(&request, text, parameters.as_ref()),
    };
    answer.map_err(from_rewrite)
}

/// Renders a report as JSON, text and HTML. If the report is to be masked, an error is masked too.
fn in_every_format(report: Result<impl Report>, reporting: &Reporting) -> Result<Value> {
    let rendered = report.and_then(|report| {
        let report = Printable::new(report, reporting);
        let [json, text, html] = [Format::Json, Format::Text, Format::Html].map(|format| report.render(format));
        Ok(json!({ "json": json?, "text": text?, "html": html? }))
    });
    rendered.map_err(|error| if reporting.mask_keys { mask::error(error) } else { error })
}

fn partition_stats(label: &str, rows: &[u64]) -> Value {
    let (min, max) = (rows.iter().copied().min().unwrap_or(0), rows.iter().copied().max().unwrap_or(0));
    let (total, partitions, spread) = (rows.iter().sum(), rows.len() as u64, max_over_mean(rows));
    let (mean, empty) = (over(total, partitions), rows.iter().filter(|rows| **rows == 0).count() as u64);
    let line = format!(
        "{}: {} in {} ({} empty): min {}, mean {}, max {}, max/mean {}",
        report::printable(label, false),
        counted(total, "row"),
        counted(partitions, "partition"),
        count(empty),
        count(min),
        count(mean.round() as u64),
        count(max),
        ratio(spread)
    );
    let figures = json!({
        "label": label, "partitions": partitions, "rows": total, "min": min, "mean": mean, "max": max, "ratio": spread, "empty": empty,
    });
    json!({ "figures": figures, "line": line, "is_skewed": spread > WARNING_RATIO })
}

/// An error's message, with credentials redacted.
pub fn message(error: &Error) -> String {
    let mut text = error.to_string();
    secrets::redact_free_text(&mut text);
    text
}
