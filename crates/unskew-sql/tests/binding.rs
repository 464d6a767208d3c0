//! Tests of the plans that binding builds, without any engine.

use unskew_model::{Column, DataType, SparkConf};
use unskew_sql::{Bound, Catalog, ColumnId, Dialect, Error, Limit, Result};

use unskew_sql::nondeterminism::Nondeterminism;

/// A catalog in which every table has the same columns.
struct Tables;

impl Catalog for Tables {
    fn columns(&self, _: &[String]) -> Result<Vec<Column>> {
        Ok([("id", "bigint"), ("k", "int"), ("x", "double")]
            .map(|(name, ddl)| Column::new(name, DataType::parse(ddl)))
            .into())
    }
}

fn bind(text: &str) -> Result<Bound> {
    let dialect = Dialect::standard(&SparkConf::default());
    unskew_sql::bind(&unskew_sql::parse(text, &dialect)?, &Tables, dialect)
}

fn columns(text: &str) -> String {
    let Bound { plan, output, .. } = bind(text).unwrap();
    let described = |column: ColumnId| format!("{} {}", plan[column].name, plan[column].data_type);
    output.unwrap().columns.into_iter().map(described).collect::<Vec<_>>().join(", ")
}

/// The nondeterminism of a query's rows, or else that of its first column.
fn nondeterminism(text: &str) -> Option<Nondeterminism> {
    let Bound { plan, output, .. } = bind(text).unwrap();
    let output = output.unwrap();
    plan[output.node].nondeterminism.clone().or(plan[output.columns[0]].nondeterminism.clone())
}

#[test]
fn using_puts_its_key_first_even_in_a_tables_star() {
    assert_eq!(columns("SELECT l.* FROM l JOIN r USING (k)"), "k int, id bigint, x double");
    assert_eq!(columns("SELECT l.* FROM l JOIN r ON l.k = r.k"), "id bigint, k int, x double");
}

#[test]
fn an_item_is_named_and_typed_as_in_spark() {
    assert_eq!(
        columns("SELECT count(*), sum(k), avg(k) AS mean FROM l"),
        "count(1) bigint, sum(k) bigint, mean double"
    );
    assert_eq!(
        columns("SELECT k AS a, a + id AS b, struct(k, a + 1) AS s FROM l"),
        "a int, b bigint, s struct<k:int,col2:int>"
    );
}

#[test]
fn determinism_comes_from_functions_and_never_from_names() {
    assert_eq!(nondeterminism("SELECT sum(k) AS `rand()` FROM parquet.`/var/std(x)`"), None);
    assert_eq!(nondeterminism("SELECT std(k) FROM l"), Some(Nondeterminism::FloatSum));
    assert_eq!(nondeterminism("SELECT s FROM (SELECT sum(x) AS s FROM l)"), Some(Nondeterminism::FloatSum));
    assert_eq!(nondeterminism("SELECT id FROM l WHERE rand() < 0.5"), Some(Nondeterminism::Function("rand".into())));
    assert_eq!(nondeterminism("SELECT mine(k) FROM l"), Some(Nondeterminism::UnknownFunction("mine".into())));
}

/// The columns of the result that a salt must not hash.
fn varying(text: &str) -> Vec<String> {
    let Bound { plan, output, .. } = bind(text).unwrap();
    let output = output.unwrap();
    let varying = plan.varying_columns(output.node, &[]);
    output.columns.iter().filter(|column| varying.contains(column)).map(|column| plan[*column].name.clone()).collect()
}

#[test]
fn the_survivor_of_a_dedup_repeats_only_in_its_key_and_order() {
    let numbered = "SELECT *, row_number() OVER (PARTITION BY id ORDER BY k) AS n FROM l";
    assert_eq!(varying(numbered), ["n"]);
    assert_eq!(varying(&format!("SELECT id, k, x, x + 1 AS y FROM ({numbered}) WHERE n = 1")), ["x", "y"]);
    assert_eq!(varying(&format!("SELECT * FROM ({}) WHERE n = 1", numbered.replace("row_number", "rank"))), [""; 0]);
}

#[test]
fn a_result_of_many_rows_varies_if_the_rows_do() {
    assert_eq!(varying("SELECT k, max(id) AS top FROM l GROUP BY k"), [""; 0]);
    assert_eq!(varying("SELECT k, max(id) AS top FROM l WHERE rand() < 0.5 GROUP BY k"), ["top"]);
    assert_eq!(varying("SELECT id, count(*) OVER (PARTITION BY k) AS n FROM (SELECT * FROM l LIMIT 9)"), ["n"]);
}

#[test]
fn a_plan_is_as_large_as_its_text() {
    let nodes = |ctes: usize| {
        let step = |at: usize| format!(", c{} AS (SELECT a.id, b.k FROM c{at} a JOIN c{at} b ON a.id = b.id)", at + 1);
        let steps: String = (0..ctes).map(step).collect();
        bind(&format!("WITH c0 AS (SELECT id, k FROM l){steps} SELECT * FROM c{ctes}")).unwrap().plan.ids().count()
    };
    assert!(nodes(100) <= 10 * nodes(10));
}

#[test]
fn a_mistake_is_told_from_what_we_do_not_model() {
    assert!(matches!(bind("SELECT kk FROM l"), Err(Error::UnknownColumn { .. })));
    assert!(matches!(bind("SELECT k FROM l WHERE k = = 1"), Err(Error::Syntax { .. })));
    assert!(matches!(bind(&format!("SELECT {}", "1,".repeat(100_001))), Err(Error::Limit(Limit::Tokens))));
    assert!(matches!(bind("FROM l |> SELECT k"), Err(Error::Unsupported(_))));
}
