//! Makes the decisions of the Spark plug-in. The plug-in's Scala half, in `plugin/`, gathers the facts and builds the
//! plan.
//!
//! This crate is internal to unskew. Every call is a pure function from a [`Request`] to a [`Response`], so concurrent
//! queries share nothing. Those two types are the schema of the boundary: the Scala half's classes are generated from
//! them.
//!
//! ```text
//! a stage's shuffles ─► suspect? ─► their region ─► survey ─► evidence ─► verdict ─► a plan, and a report
//! ```
//!
//! A *region* is some finished shuffles, and the operators that run in the tasks which read them. Those operators only
//! ever bring together rows of one partition. So we may divide the partitions into any groups, run the region on each
//! group, and take the union of the results.

mod aqe;
mod context;
mod cure;
mod evidence;
mod flow;
mod lineage;
mod native;
mod plan;
mod readers;
mod refusal;
mod region;
mod report;
#[cfg(test)]
mod schema;
mod session;
mod shuffle;
mod survey;
#[cfg(test)]
mod tests;
mod value;
mod verdict;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unskew_model::conf;

use crate::evidence::{Evidence, EvidenceRequest};
use crate::region::Region;
use crate::session::{Session, SessionFacts};
use crate::shuffle::Shuffle;
use crate::survey::Survey;
use crate::verdict::RegionVerdict;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Request {
    /// Asks for the names of the settings that a [`Session`] needs.
    Settings,
    /// Asks which shuffles may be skewed, and so are worth a look at the operators that read them.
    Suspects {
        session: SessionFacts,
        shuffles: Vec<Shuffle>,
    },
    /// Asks whether a region is skewed, and what evidence a `Decide` request needs about the region.
    Survey {
        session: SessionFacts,
        region: Region,
    },
    Decide {
        session: SessionFacts,
        region: Region,
        evidence: Evidence,
    },
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Response {
    Settings {
        names: Vec<String>,
    },
    Suspects {
        are_suspect: Vec<bool>,
    },
    /// No partition is skewed.
    Healthy,
    Skewed(EvidenceRequest),
    Decided(Box<RegionVerdict>),
}

fn answer(request: Request) -> Result<Response, String> {
    Ok(match request {
        Request::Settings => Response::Settings { names: conf::modelled().map(String::from).collect() },
        Request::Suspects { session, shuffles } => {
            let session = Session::try_from(session)?;
            let is_suspect = |shuffle: Shuffle| survey::is_suspect(&shuffle.with_keys_placed(), &session);
            Response::Suspects { are_suspect: shuffles.into_iter().map(is_suspect).collect() }
        }
        Request::Survey { session, region } => {
            let region = region.with_keys_placed();
            let survey = Survey::of(&region, &session.try_into()?);
            if survey.skewed.is_empty() {
                Response::Healthy
            } else {
                Response::Skewed(EvidenceRequest::of(&region, &survey))
            }
        }
        Request::Decide { session, region, evidence } => {
            Response::Decided(Box::new(verdict::decide(&region.with_keys_placed(), &evidence, &session.try_into()?)))
        }
    })
}

fn answer_in_json(request: &str) -> Result<String, String> {
    let request = serde_json::from_str(request).map_err(|error| format!("the request is malformed: {error}"))?;
    serde_json::to_string(&answer(request)?).map_err(|error| error.to_string())
}
