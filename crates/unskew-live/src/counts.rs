//! Counts the rows of each key on Spark. Only totals and the largest keys are collected to the driver.

use itertools::Itertools;
use unskew_model::summary::{Approximate, FINER, Summary};
use unskew_model::{Column, DataType, KeyCount, OperatorKind, SparkConf, hash};
use unskew_remedy::Shape;
use unskew_remedy::expression::sql;
use unskew_remedy::operator::require_literals;
use unskew_remedy::recipe::{Item, Select};
use unskew_rewrite::Result;
use unskew_sql::{Dialect, Expr};

use crate::sampling::SampleInput;
use crate::texts::TextColumns;
use crate::{Program, Remote, sampling};

/// The default relative standard error of Spark's `approx_count_distinct`.
const DISTINCT_ERROR: f64 = 0.05;
/// How many of a DataFrame's first rows are read to estimate the mean width of a row.
const ROWS_TO_SIZE: u64 = 4096;

pub struct KeyCounter<'a> {
    remote: &'a Remote<'a>,
    program: Program,
    pub types: Vec<DataType>,
}

impl<'a> KeyCounter<'a> {
    /// Creates a counter for the keys that `program` returns, which must be in the columns `c0`, `c1` and so on.
    pub fn new(remote: &'a Remote, program: Program) -> Result<Self> {
        // The padding of a `CHAR` matters to a comparison, but not to a count.
        let unpadded =
            |column: Column| if let DataType::Char(_) = column.data_type { DataType::String } else { column.data_type };
        Ok(Self { types: remote.described(&program)?.into_iter().map(unpadded).collect(), remote, program })
    }

    fn columns(&self) -> impl Iterator<Item = String> + use<> {
        (0..self.types.len()).map(|at| format!("c{at}"))
    }

    fn read(&self) -> (Program, String) {
        (self.program.clone(), self.program.result().into())
    }

    /// Select items for Spark's hash of the key, the key's partition among `FINER` times as many partitions, and
    /// whether any column of the key is NULL.
    fn partitioning_items(&self, partitions: usize) -> [Item; 3] {
        let hash = format!("hash({})", self.columns().join(", "));
        [
            Item::named(sql(format!("{hash} & 4294967295")), "key_hash"),
            Item::named(sql(format!("pmod({hash}, {})", partitions * FINER)), "place"),
            Item::named(sql(self.columns().map(|column| column + " IS NULL").join(" OR ")), "has_null"),
        ]
    }

    /// Counts every key exactly. The totals and the largest keys are two branches of one query, which share a shuffle.
    pub fn exact(&self, top: usize, partitions: usize) -> Result<Summary> {
        const BY_SIZE: i64 = 0;
        const BY_PLACE: i64 = 1;
        const TOP_KEY: i64 = 2;
        let ((mut program, read), texts) = (self.read(), TextColumns(self.types.clone()));
        let counted =
            program.step([Select::from(&read).group_by(self.columns()).items([Item::named(sql("count(*)"), "n")])]);
        let placed = program.step([Select::from(&counted).adding(self.partitioning_items(partitions))]);
        let kinds = program
            .step([Select::from(&placed)
                .adding([Item::named(sql(format!("explode(array({BY_SIZE}, {BY_PLACE}))")), "kind")])]);
        let twice =
            program
                .step([Select::from(&kinds)
                    .adding([Item::named(sql(format!("if(kind = {BY_SIZE}, n, place)")), "bucket")])]);
        let sums = [("sum(n)", "n"), ("count(*)", "key_count"), ("sum(if(has_null, n, 0))", "nulls")];
        let totals = Select::from(&twice)
            .group_by(["kind".into(), "bucket".into()])
            .items(sums.map(|(sum, name)| Item::named(sql(sum), name)));
        let totals = program.step([totals]);
        let largest = program.step([Select::from(&placed).limit(top as u64, Some(sql("struct(n, key_hash)")))]);
        let blanks = self.columns().map(|column| Item::named(sql("CAST(NULL AS STRING)"), &column));
        let figures = [
            Item::named(TOP_KEY, "kind"),
            Item::column("key_hash"),
            Item::column("n"),
            Item::named(0, "a"),
            Item::named(0, "b"),
        ];
        let branches = [
            Select::from(&totals).adding(blanks),
            Select::from(&largest).items(figures.into_iter().chain(texts.items())),
        ];

        let mut summary = empty(partitions);
        for row in self.remote.collect(program, branches)? {
            let [kind, bucket, rows, keys, nulls] = TextColumns::numbers(&row);
            let [bucket, rows, keys, nulls] = [bucket, rows, keys, nulls].map(|number| number as u64);
            match kind {
                BY_SIZE => drop(summary.keys_by_rows.insert(bucket, keys)),
                BY_PLACE => {
                    add(&mut summary, bucket as usize, rows, nulls);
                    summary.partition_keys[bucket as usize % partitions] += keys;
                }
                _ => summary.top.push(KeyCount { values: texts.read(&row[5..]), rows, hash: Some(bucket as u32) }),
            }
        }
        sort(&mut summary.top);
        Ok(summary)
    }

    /// Counts without shuffling every key. A sample proposes the largest keys, and one pass then counts the rows of
    /// those keys and of each partition exactly.
    pub fn approximate(&self, top: usize, partitions: usize) -> Result<Approximate> {
        let key = self
            .columns()
            .zip(&self.types)
            .map(|(name, data_type)| Expr::outside(&name, data_type.clone()))
            .collect_vec();
        require_literals(&key)?;
        let ((program, read), dialect) = (self.read(), Dialect::standard(&SparkConf::default()));
        let shape = Shape::new(OperatorKind::Other, Vec::new(), self.types.clone(), partitions);
        let proposed = sampling::draw(self.remote, program, &[SampleInput::whole(read)], &shape)?.skew(&shape).keys;
        let cases = proposed
            .iter()
            .enumerate()
            .map(|(at, proposal)| format!("WHEN {} THEN {at}", Expr::is_one_of(&key, [&proposal.values], &dialect)));
        let proposal =
            Item::named(sql(format!("CASE WHEN false THEN -1 {} ELSE -1 END", cases.format(" "))), "proposal");
        let (mut program, read) = self.read();
        let placed = program
            .step([Select::from(&read).adding(self.partitioning_items(partitions).into_iter().chain([proposal]))]);
        // Spark's hash functions skip a NULL, so `isnull` is hashed too, to tell which column the NULL is in.
        let distinct = format!(
            "approx_count_distinct(xxhash64({}))",
            self.columns().map(|column| format!("{column}, isnull({column})")).join(", ")
        );
        let figures = [
            ("count(*)", "n"),
            ("count_if(has_null)", "nulls"),
            (&distinct, "key_count"),
            ("max(key_hash)", "key_hash"),
        ];
        let counted = Select::from(&placed).group_by(["proposal".into(), "place".into()]);

        let (mut summary, mut others, mut variance, mut unlisted_at_most) = (empty(partitions), 0, 0.0, 0);
        for row in self
            .remote
            .collect(program, [counted.items(figures.map(|(figure, name)| Item::named(sql(figure), name)))])?
        {
            let [proposal, place, rows, nulls, keys, key_hash] = TextColumns::numbers(&row).map(|number| number as u64);
            add(&mut summary, place as usize, rows, nulls);
            if let Some(key) = proposed.get(proposal as usize) {
                summary.top.push(KeyCount { values: key.values.clone(), rows, hash: Some(key_hash as u32) });
                *summary.keys_by_rows.entry(rows).or_default() += 1;
                summary.partition_keys[hash::partition(key_hash as u32, partitions)] += 1;
            } else {
                // No key is in two partitions, so the partitions' distinct counts add up. No key has more rows than its
                // partition does.
                others += keys;
                variance += (keys as f64 * DISTINCT_ERROR).powi(2);
                unlisted_at_most = rows.max(unlisted_at_most);
            }
        }
        let (listed, margin) = (summary.top.len() as u64, (3.0 * variance.sqrt()).ceil() as u64);
        let distinct_keys = (listed + others, [listed + others.saturating_sub(margin), listed + others + margin]);
        sort(&mut summary.top);
        summary.top.truncate(top);
        Ok(Approximate { summary, distinct_keys, unlisted_at_most })
    }
}

fn empty(partitions: usize) -> Summary {
    Summary { fine_rows: vec![0; partitions * FINER], partition_keys: vec![0; partitions], ..Summary::default() }
}

fn add(summary: &mut Summary, place: usize, rows: u64, null_rows: u64) {
    summary.rows += rows;
    summary.null_rows += null_rows;
    summary.fine_rows[place] += rows;
}

fn sort(keys: &mut [KeyCount]) {
    keys.sort_by(|a, b| b.rows.cmp(&a.rows).then_with(|| a.values.cmp(&b.values)));
}

/// Estimates the mean size of a shuffled row in bytes, from a DataFrame's first rows. Each column takes an 8-byte word,
/// and a column of a wider type also takes the length of its text.
pub fn row_width(remote: &Remote, frame: &str, columns: &[Column]) -> Result<f64> {
    let names = (0..columns.len()).map(|at| format!("c{at}")).collect_vec();
    let long = names.iter().zip(columns).filter(|(_, column)| column.data_type.default_width() > 8);
    let lengths =
        long.map(|(name, _)| format!(" + coalesce((octet_length(CAST({name} AS STRING)) + 7) div 8 * 8, 0)")).join("");
    let mut program = Program { renames: vec![(frame.into(), names)], ..Program::default() };
    let first = program.step([Select::from(frame).limit(ROWS_TO_SIZE, None)]);
    let mean = Item::named(
        sql(format!("CAST(avg({}{lengths}) AS BIGINT)", 8 * (columns.len() + columns.len().div_ceil(64)))),
        "width",
    );
    let [width] =
        TextColumns::numbers(&remote.collect(program, [Select::from(&first).group_by([]).items([mean])])?.concat());
    Ok(width as f64)
}
