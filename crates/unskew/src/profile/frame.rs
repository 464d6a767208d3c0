//! Profiles a DataFrame on Spark. The Python package passes the DataFrame under the name `input`.

use itertools::Itertools;
use unskew_data::Result;
use unskew_engine::from_rewrite;
use unskew_live::counts::{self, KeyCounter};
use unskew_live::{Program, Remote, Spark};
use unskew_remedy::expression::sql;
use unskew_remedy::recipe::{Item, Select};

use super::{KeyCounts, KeyProfile, MIN_TOP_KEYS, Sampled, key_column, report, require_hashable};
use crate::request::ProfileRequest;

pub fn of_frame(request: &ProfileRequest, spark: &dyn Spark) -> Result<KeyProfile> {
    request.check()?;
    let remote = Remote::of_frames(spark);
    let columns = remote.frame_columns("input").map_err(from_rewrite)?;
    let names = columns.iter().map(|column| column.name.clone()).collect_vec();
    let key: Vec<String> = request.key.iter().map(|key| key_column(key, &names)).try_collect()?;
    let every = request.sample.map_or(1, |fraction| (1.0 / fraction).round() as u64);
    let draw = (every > 1).then(|| format!("rand({}) < {:e}", request.seed as i64, 1.0 / every as f64));
    let rows = request.condition.iter().cloned().chain(draw).map(sql).fold(Select::from("input"), Select::filter);
    let items = key.iter().enumerate().map(|(at, key)| Item::named(sql(key), &format!("c{at}")));
    let keys = KeyCounter::new(&remote, Program::of(rows.items(items))).map_err(from_rewrite)?;
    require_hashable(&keys.types, &request.key)?;

    let (top, partitions) = ((request.top as usize).max(MIN_TOP_KEYS), request.partitions as usize);
    let counted = if request.approx {
        keys.approximate(top, partitions).map_err(from_rewrite)?.into()
    } else {
        let sample = (every > 1).then(|| Sampled { every, interval: Box::new(move |rows| interval(rows, every)) });
        KeyCounts { summary: keys.exact(top, partitions).map_err(from_rewrite)?, sample, sketch: None }
    };
    Ok(report(request, &counted, &keys.types, counts::row_width(&remote, "input", &columns).map_err(from_rewrite)?))
}

/// A 95% interval for a row count, from Chernoff's bounds for rows drawn independently, with 2.5% in each tail.
fn interval(drawn: u64, every: u64) -> [u64; 2] {
    let (count, tail) = (drawn as f64, 40_f64.ln());
    let (low, high) = (count - (2.0 * count * tail).sqrt(), count + tail + (tail * tail + 2.0 * count * tail).sqrt());
    [((low * every as f64) as u64).max(drawn), (high * every as f64).ceil() as u64]
}
