//! Removes from a finding the advice that the user could not follow, because the query is not the user's to change.

use crate::author::Author;
use crate::{Advice, Finding};

/// Removes the Python and SQL that the operator's author would have no place to paste.
pub fn drop_code(finding: &mut Finding) {
    if finding.origin.author != Author::MaybePython {
        finding.python_call = None;
    }
    if matches!(finding.origin.author, Author::Library | Author::Stream) {
        finding.operator_query = None;
    }
}

/// If a library planned the operator, keeps only the advice that changes settings, since the user cannot change the
/// library's code.
pub fn keep_settings(finding: &mut Finding) {
    if finding.origin.author != Author::Library || finding.remedies.is_empty() {
        return;
    }
    finding.remedies.retain(|advice| !advice.conf.is_empty());
    if finding.remedies.is_empty() {
        let description = "a library runs this query, and we know no setting of Spark's that would help. Look in its \
            manual for an option about skew, or show this report to its makers";
        finding.remedies.push(Advice::new("library_options", description));
    }
}
