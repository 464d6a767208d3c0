//! Salt the join that Spark makes of `EXISTS` or `IN`, keeping the subquery in its place in the query.
//!
//! ```text
//! EXISTS (SELECT 1 FROM r WHERE r.k = l.k)
//! EXISTS (SELECT 1 FROM (SELECT DISTINCT k FROM r) LATERAL VIEW explode(<copies>) AS copy
//!         WHERE k = l.k AND copy = <piece of l's row>)
//! ```
//!
//! With the key `a` hot in the outer query, and cut into 2 pieces:
//!
//! ```text
//! l (k, id)   piece      r (k)   copy      EXISTS
//! (a, 1)      0          a       0         true
//! (a, 2)      1          a       1         true
//! (b, 3)      0                            false
//! ```
//!
//! The rows stay the same because every piece has a copy of each partner, so an outer row finds a partner in its piece
//! if it has one at all. How many partners it finds makes no difference, so a key that is hot in the subquery only
//! loses its duplicates, by the `DISTINCT`. The expression keeps its value, so it may stand under `OR` or `NOT`, and
//! nothing is read twice.
//!
//! The remedy declines a key that cannot be compared with a literal, and outer rows that have no column to hash.

use itertools::Itertools;
use unskew_model::units::counted;
use unskew_model::{Side, Sides};
use unskew_sql::{Dialect, Expr};

use super::Rewrite;
use crate::expression::{Expression, case, explode_sequence, pmod};
use crate::operator::{Relation, require_literals};
use crate::remedy::Remedy;
use crate::sizing::Partitions;
use crate::{HotKey, HotSide, Price, Result, Sizing};

pub struct Salts {
    /// An expression for an outer row's piece, and a generator of the pieces that an inner row is copied to.
    pub pieces: Option<Sides<Expression>>,
    pub drops_repeats: bool,
    pub rewrite: Rewrite,
}

/// Writes the expressions that salt a subquery. `outer` has the outer query's columns to hash, named as they must be at
/// the subquery's place in the text.
pub fn salts(
    keys: &Sides<Vec<Expr>>,
    may_be_padded: bool,
    outer: &Relation,
    sizing: Sizing,
    dialect: &Dialect,
) -> Result<Salts> {
    require_literals(&keys[Side::Left])?;
    let cut = sizing.hot.iter().zip(sizing.pieces()).filter(|(key, _)| key.side != HotSide::Right).collect_vec();
    let count = |side: Side| {
        let is_cut = |key: &HotKey| side == Side::Left || !sizing.case.shape.never_matches(&key.values);
        let arm = |(key, pieces): &(&HotKey, u64)| {
            let test = if may_be_padded { Expr::is_one_of_trimmed } else { Expr::is_one_of };
            (test(&keys[side], [&key.values], dialect).into(), (*pieces).into())
        };
        case(cut.iter().filter(|(key, _)| is_cut(key)).map(arm), 1)
    };
    let pieces = match cut.is_empty() {
        true => None,
        false => Some([pmod(outer.row_hash()?, count(Side::Left)), explode_sequence(0, count(Side::Right) - 1)]),
    };
    let drops_repeats = sizing.hot.iter().any(|key| key.side != HotSide::Left);
    let steps = [
        drops_repeats.then(|| "drop the subquery's repeats".to_owned()),
        pieces.is_some().then(|| {
            let all = cut.iter().map(|(_, pieces)| pieces).sum();
            format!("cut {} into {}", counted(cut.len() as u64, "hot key"), counted(all, "piece"))
        }),
    ];
    let summary = steps.into_iter().flatten().join(", and ");
    Ok(Salts { pieces, drops_repeats, rewrite: Rewrite::in_place(Remedy::Salt, summary, price(sizing)) })
}

pub(super) fn price(sizing: Sizing) -> Option<Price> {
    let skew = sizing.skew()?;
    let mut partitions = Partitions::without(skew, sizing.counted());
    for (key, pieces) in sizing.hot.iter().zip(sizing.pieces()) {
        let Some(counted) = &key.counted else { continue };
        let (pieces, rows) = (if key.side == HotSide::Right { 1 } else { pieces }, counted.rows[Side::Left]);
        partitions.land(counted.hash, 0..pieces as i32, [rows, pieces], rows + pieces);
    }
    Some(sizing.one_merged_pass(skew, &partitions))
}
