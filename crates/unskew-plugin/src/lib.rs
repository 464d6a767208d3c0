//! The decisions of the Spark plug-in. Its Scala half, in `plugin/`, brings the facts and builds the plan.
//!
//! Internal to unskew. Every call is a pure function from JSON to JSON, so concurrent queries share nothing.
//!
//! ```text
//! one shuffle ─► suspect? ─► its region ─► survey ─► skewed partitions ─► verdict ─► cut + recipes, and a report
//! ```
//!
//! A *region* is some finished shuffles, and the operators that run in the tasks which read them. Those operators only
//! ever bring together rows of one partition, so the region equals the union of itself over any split of the partitions.

mod aqe;
mod cure;
mod cut;
mod flow;
mod native;
mod refusal;
mod region;
mod report;
mod session;
mod shuffle;
mod survey;
#[cfg(test)]
mod tests;
mod value;
mod verdict;

use serde::Deserialize;
use serde_json::{Value as Json, json};
use unskew_model::conf;

use crate::region::Region;
use crate::session::Session;
use crate::shuffle::Shuffle;
use crate::survey::Survey;

#[derive(Deserialize)]
#[serde(tag = "call", rename_all = "snake_case")]
enum Call {
    /// The names of the settings that a [`Session`] needs.
    Settings,
    /// Whether a shuffle is worth a look at the operators that read it.
    Suspect {
        session: Session,
        shuffle: Box<Shuffle>,
    },
    /// The skewed partitions, whose blocks `Decide` needs.
    Survey {
        session: Session,
        region: Region,
    },
    Decide {
        session: Session,
        region: Region,
    },
}

fn answer(request: &str) -> serde_json::Result<Json> {
    Ok(match serde_json::from_str(request)? {
        Call::Settings => json!(conf::modelled().collect::<Vec<_>>()),
        Call::Suspect { session, shuffle } => json!(survey::is_suspect(&shuffle, &session)),
        Call::Survey { session, region } => json!(Survey::of(&region, &session).skewed),
        Call::Decide { session, region } => {
            assert!(!(cfg!(debug_assertions) && session.is_to_panic), "a test asked for this panic");
            json!(verdict::decide(&region, &session))
        }
    })
}
