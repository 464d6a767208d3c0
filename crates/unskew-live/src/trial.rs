//! Trial runs that check whether a drop-in's input can safely be read in full.
//!
//! A drop-in cannot see the filters and selects that follow it, which may spare the plain call some rows or columns of
//! its input. Where the plan shows that this could change the result, the input is first read in full, to prove that it
//! does not.

use itertools::Itertools;
use unskew_model::DataType;
use unskew_remedy::Decline;
use unskew_remedy::expression::sql;
use unskew_remedy::recipe::{Item, Select};
use unskew_rewrite::{Engine, Error, Input, Result};
use unskew_sql::Expr;

use crate::{Program, Question, Remote, explained, runtime_errors};

impl Remote<'_> {
    /// Declines if computing `evaluated` for every row raises an error, which a later filter may be there to prevent.
    pub(crate) fn require_no_error(&self, input: &Input, label: &str, evaluated: &[Expr]) -> Result<()> {
        if evaluated.is_empty()
            || !runtime_errors::may_raise(&self.formatted_plan(&input.rows, evaluated)?, self.is_ansi)
        {
            return Ok(());
        }
        self.run_trial(input, label, &[evaluated.to_vec()]).map(drop)
    }

    /// Declines an input from text files whose rows depend on which columns are read. That happens with malformed
    /// records, as Spark parses only the columns that it reads.
    pub(crate) fn require_well_formed(&self, input: &Input, label: &str) -> Result<()> {
        let lineage = explained::lineage(&self.costed_plan(input)?);
        let others = input.shuffled_values().into_iter().filter(|value| !input.key.contains(value)).collect_vec();
        if !lineage.parses_text || lineage.is_cached || others.is_empty() {
            return Ok(());
        }
        // Any string column may be the column for corrupt records. So each is also read with only some of the others.
        let texts = || others.iter().filter(|value| value.data_type == DataType::String);
        let with_key = |values: Vec<&Expr>| input.key.iter().chain(values).cloned().collect_vec();
        let readings = [others.iter().collect(), texts().step_by(2).collect(), texts().skip(1).step_by(2).collect()];
        let readings = readings.into_iter().map(with_key).unique().collect_vec();
        let digests = self.run_trial(input, label, &readings)?;
        let of_values = readings.iter().zip(&digests).flat_map(|(values, digest)| values.iter().zip(&digest[1..]));
        let is_alike = digests.iter().map(|digest| &digest[0]).all_equal()
            && of_values.into_group_map().values().all(|digests| digests.iter().all_equal());
        if is_alike { Ok(()) } else { Err(Decline::Malformed(label.into()).into()) }
    }

    /// Reads the input once for each list of values, all in one query. Returns, for each list, the number of rows and
    /// then a digest of each value.
    fn run_trial(&self, input: &Input, label: &str, readings: &[Vec<Expr>]) -> Result<Vec<Vec<String>>> {
        let (mut program, mut branches) = (Program::default(), Vec::new());
        for (number, values) in readings.iter().enumerate() {
            let varying = self.hidden_variation(&input.rows, values, true)?;
            let digest = |(at, value): (usize, &Expr)| match &value.data_type {
                plain if plain.is_atomic() && !plain.is_floating() && !varying.contains(&at) => {
                    format!("sum(hash(c{at}))")
                }
                // The hash forces Spark to compute the value, which a count alone skips if the value is never NULL.
                other if other.is_hashable() => format!("count(c{at}) + 0 * coalesce(max(hash(c{at})), 0)"),
                _ => format!("count(c{at})"),
            };
            let digests = values.iter().enumerate().map(|value| format!(", coalesce({}, 0)", digest(value))).join("");
            let rows = self.add(&mut program, &input.rows, values)?;
            let item = Item::named(sql(format!("concat_ws(' ', {number}, count(*){digests})")), "digests");
            branches.push(Select::from(&rows).group_by([]).items([item]));
        }
        let rows = self.collect_as(Question::Trial, program, branches).map_err(|error| match error {
            Error::Declined(reason) => {
                Decline::RaisesWhenReadWhole { input: label.into(), error: reason.to_string() }.into()
            }
            other => other,
        })?;
        let lines = rows.into_iter().flatten().flatten().sorted();
        Ok(lines.map(|line| line.split(' ').skip(1).map(String::from).collect()).collect())
    }
}
