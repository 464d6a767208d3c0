//! Builds the query that counts the keys which enter an operator.

use itertools::Itertools;
use unskew_model::DataType;
use unskew_sql::Names;

use super::doubt::unmarked;
use super::expression::translate;
use super::sql_value::SqlValue;
use super::{Gap, RowSource, TableRef, Traced, Tracer};
use crate::plan::PlanNode;
use crate::plan_text::unsorted;

#[derive(Debug, Clone)]
pub struct KeyQuery {
    source: RowSource,
    pub(crate) keys: Vec<SqlValue>,
    names: Vec<String>,
    /// The tables that this query reads, followed by the tables that only the operator's query reads.
    pub tables: Vec<TableRef>,
    /// How many of `tables`, from the start, this query reads.
    pub key_table_count: usize,
    /// The job's steps that this query leaves out.
    pub(crate) gaps: Vec<Gap>,
    pub(crate) is_before_aggregation: bool,
    pub(crate) excludes_null: bool,
}

impl KeyQuery {
    /// Whether the operator has a key. A window without `PARTITION BY` has none.
    pub fn has_key(&self) -> bool {
        !self.keys.is_empty()
    }

    pub(crate) fn types(&self) -> Vec<Option<DataType>> {
        self.keys.iter().map(|key| key.data_type.clone()).collect()
    }

    /// Returns SQL with one row for each row that enters the shuffle, and the key's parts as `c0`, `c1` and so on.
    pub fn each_row(&self) -> String {
        let items = self.keys.iter().enumerate().map(|(at, key)| format!("{} AS c{at}", key.sql)).join(", ");
        format!("SELECT {items} FROM {}{}", self.source.from, self.source.filter(" "))
    }

    /// As [`Self::each_row`], but selects only `value`, from the rows that pass `test`.
    pub(crate) fn each_value(&self, value: &str, test: String) -> String {
        let mut source = self.source.clone();
        source.filters.push(test);
        format!("SELECT {value} AS c0 FROM {}{}", source.from, source.filter(" "))
    }

    pub fn sql(&self) -> String {
        let items = self.keys.iter().zip(&self.names).map(|(key, name)| format!("{} AS {name}", key.sql)).join(", ");
        let (positions, count) = ((1..=self.keys.len()).join(", "), self.keys.len() + 1);
        format!(
            "SELECT {items}, count(*) AS row_count\nFROM {}{}\nGROUP BY {positions} ORDER BY {count} DESC LIMIT 20",
            self.source.from,
            self.source.filter("\n")
        )
    }
}

impl Tracer<'_> {
    /// Builds the key query for an operator's input. A window costs far more than a count, so earlier windows are
    /// computed only if the key or a filter needs them.
    pub fn key_query(&mut self, input: PlanNode, consumer: Option<PlanNode>) -> Traced<KeyQuery> {
        self.may_leave_out = true;
        let cheap = self.trace_key(input, consumer);
        if !self.passed_a_window || cheap.as_ref().is_ok_and(|query| query.gaps.is_empty()) {
            return cheap;
        }
        (self.computes_windows, self.aliases, self.tables, self.gaps) = (true, Names::default(), vec![], vec![]);
        self.trace_key(input, consumer)
    }

    fn trace_key(&mut self, input: PlanNode, consumer: Option<PlanNode>) -> Traced<KeyQuery> {
        let mut nodes = input.descent().skip(usize::from(input.is_exchange()));
        let below = nodes.find(|node| !node.kind.is_wrapper()).ok_or("an exchange without an input")?;
        // For an aggregate, a key's rows are counted before the first phase has combined them.
        let is_first_phase = below.is_aggregate() && consumer.is_some_and(|node| node.is_aggregate());
        let rows = if is_first_phase { self.before_aggregate(below) } else { self.rows(below) }?;
        let keys: Vec<SqlValue> =
            input.shuffle().keys.iter().map(|key| translate(unsorted(key), &rows.columns)).try_collect()?;
        // The doubts are dropped, because the log's own counts will show whether this query is right.
        let plain = |key: SqlValue| SqlValue {
            sql: unmarked(&key.sql),
            before_cast: key.before_cast.as_deref().map(unmarked),
            ..key
        };
        let (keys, source) = (keys.into_iter().map(plain).collect_vec(), rows.source.unmarked());
        let mut taken = Names::avoiding(["row_count"]);
        Ok(KeyQuery {
            excludes_null: keys.iter().any(|key| source.filters.contains(&format!("({} IS NOT NULL)", key.sql))),
            names: input.masked_key_names().iter().map(|name| taken.fresh(name)).collect(),
            source,
            keys,
            tables: self.tables.clone(),
            key_table_count: self.tables.len(),
            gaps: self.gaps.clone(),
            is_before_aggregation: is_first_phase,
        })
    }
}
