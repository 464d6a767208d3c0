//! Tests of the decisions, through requests in the form that the Scala half writes. The tests that need Spark's plans
//! are in `plugin/src/test`.

mod boundary;
mod joins;
mod keys;
mod readers;
mod requests;
mod retries;
mod skew;
