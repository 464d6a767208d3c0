//! Checks whether a hot key points to a fault in the data: a placeholder for a missing value, or a cast that made one
//! value of many.

use itertools::Itertools;
use unskew_model::key::{describe, is_placeholder};
use unskew_model::units::count;
use unskew_model::{DataType, KeyCount, OperatorKind, Remark};
use unskew_sql::quote;

use crate::{Advice, Finding};

const DROP_PLACEHOLDER: &str = "drop_placeholder";

impl Finding {
    /// Replaces the remarks on the key. A hot key that may be a placeholder adds a remark, and advice at the end of the
    /// list.
    pub(crate) fn set_key_remarks(&mut self, remarks: impl IntoIterator<Item = Remark>) {
        let is_missing = |value: &Option<String>| value.as_deref().is_some_and(is_placeholder);
        let placeholder = self.hot_keys.iter().find(|key| key.values.iter().any(is_missing)).map(|key| {
            Remark::around(describe(&key.values), "a hot key", |key| {
                format!("{key} may be a real key, or a placeholder for a missing value; the log cannot tell")
            })
        });
        self.remedies.retain(|advice| advice.name != DROP_PLACEHOLDER);
        if placeholder.is_some() && !self.remedies.is_empty() {
            let next = match self.operator {
                OperatorKind::Join => "its rows match only by accident, so make it NULL before the join",
                _ => "its rows are no real group, so leave them out of this step",
            };
            let description = format!("only if you know that the hot key is a placeholder: {next}");
            self.remedies.push(Advice::changing_results(DROP_PLACEHOLDER, &description));
        }
        self.key_remarks = remarks.into_iter().chain(placeholder).collect();
    }

    /// Returns a query for the values that a cast turned into the hottest key, as the column `c0`. `None` if no cast
    /// can have made that key.
    pub fn values_before_cast(&self) -> Option<String> {
        let (query, hot) = (&self.evidence.as_ref()?.query, self.hot_keys.first()?);
        query.keys.iter().zip(&hot.values).find_map(|(key, value)| {
            let (before, data_type) = (key.before_cast.as_ref()?, key.data_type.as_ref()?);
            // A cast to a date is meant to merge the timestamps of a day, so only numbers and NULL are checked.
            let literal = match value {
                Some(text) => quote::literal(text, data_type).filter(|_| data_type.is_numeric())?,
                None => "NULL".into(),
            };
            Some(query.each_value(before, format!("({} <=> {literal})", key.sql)))
        })
    }

    /// Takes the most frequent values and the row count of the query from [`Self::values_before_cast`], and warns if
    /// the cast made at least half of the hot key's rows.
    pub fn set_values_before_cast(&mut self, top: &[KeyCount], rows: u64) {
        let Some(hot) = self.hot_keys.first() else { return };
        let is_null = hot.values.contains(&None);
        let uncast_rows = top.iter().find(|value| !is_null || value.values == [None]).map_or(0, |value| value.rows);
        if uncast_rows * 2 > rows {
            return;
        }
        let examples =
            top.iter().filter(|value| value.values != [None]).take(2).map(|example| describe(&example.values));
        let made = format!("A cast made this value: {} of its rows had other values before", count(rows - uncast_rows));
        let made = Remark::quoting(format!("{made}, such as {}", examples.format(" and ")), made);
        let mut keys = self.evidence.iter().flat_map(|evidence| &evidence.query.keys);
        // A user who writes TRY_CAST has asked for NULLs, so the result is not in doubt.
        if is_null && keys.any(|key| key.sql.starts_with("TRY_CAST(")) {
            return self.key_remarks.push(made);
        }
        let mend = if is_null {
            "Mend those values, or keep them as text"
        } else {
            "Give both sides one exact type, such as STRING"
        };
        self.key_remarks.retain(|remark| !remark.contains("placeholder"));
        self.key_remarks
            .insert(0, made.within(|made| format!("{made}. So the job's result is probably wrong. {mend}")));
        let check = "mend the cast, as a cure for the skew only computes the same doubtful result sooner";
        self.remedies.retain(|advice| advice.name != DROP_PLACEHOLDER);
        self.remedies.insert(0, Advice::changing_results("check_cast", check));
    }
}

/// Returns a warning for a key that is cast to a floating-point type and has not been counted.
pub(crate) fn suspicion_of_cast(data_type: Option<&DataType>, is_cast: bool) -> Option<Remark> {
    let remark =
        "the key is cast to a floating-point number, in which different ids of over 15 digits become one value";
    (is_cast && data_type.is_some_and(DataType::is_floating)).then(|| Remark::plain(remark))
}
