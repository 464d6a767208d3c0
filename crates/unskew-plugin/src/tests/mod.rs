//! The decisions, from requests as the Scala half writes them. `plugin/src/test` has what needs Spark's plans.

mod boundary;
mod joins;
mod keys;
mod readers;
mod requests;
mod retries;
mod skew;
