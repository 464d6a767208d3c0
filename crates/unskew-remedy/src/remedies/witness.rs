//! Decides the fate of a salted outer join's copied rows by a second reading of the other side's cache, with no shuffle.
//!
//! A cache that is lost may come back with other rows, so that reading is checked. It names a witness for each hot
//! key that it has: a piece with some of the key's rows.
//!
//! ```text
//! a witness      the copy in that piece matches, so the row did     every unmatched copy goes
//! no witness     no copy matches                                    copy 0 stays
//! ```
//!
//! The join sees whether that holds, and raises an error if not. So two readings that differ give no wrong row.

use itertools::Itertools;
use unskew_model::{JoinType, Sides};
use unskew_sql::Expr;
use unskew_sql::determinism::Nondeterminism;

use super::gather::Undecided;
use super::salt::{Pairing, Salt};
use crate::HotKey;
use crate::operator::Join;
use crate::recipe::{Draft, Item, Select, same_keys};

/// With these, the witness is seldom a piece of few rows.
const ENOUGH_ROWS: u64 = 1_000;
const CHANGED: &str = "'unskew: two readings of one side of a salted join gave different rows, as when its cache is \
    lost. Run the query again, or checkpoint that side.'";

pub(super) struct Witness<'a> {
    pub join: &'a Join,
    pub undecided: &'a Undecided,
    /// The keys whose rows are copied.
    pub keys: Vec<&'a HotKey>,
    /// What cuts the other side.
    pub piece: &'a Salt,
}

impl Witness<'_> {
    /// Without a cache, readings would differ too often.
    pub fn suits(&self) -> bool {
        let (join, other) = (self.join, self.undecided.side.other());
        let is_cached = matches!(join.inputs[other].nondeterminism, Some(Nondeterminism::BelowCache(_)));
        let only_keys_decide = join.predicate_columns.is_none() && !join.join_type.only_filters();
        is_cached && join.is_cheap[other] && only_keys_decide
    }

    /// The join of the salted sides, with one copy of each row that deserves it.
    pub fn joined(&self, mut salted: Sides<String>, pairing: &Pairing, draft: &mut Draft) -> Select {
        let Undecided { side, condition: is_undecided, number, .. } = self.undecided;
        let (join, piece, witness) = (self.join, &self.piece.name, draft.names.fresh("witness"));
        salted[*side] = self.beside_copies(&salted[*side], &witness, draft);

        let is_copy = format!("{number} IS NOT NULL AND ({})", join.has_key(*side, &self.keys, draft));
        let is_contradicted = format!("{is_copy} AND IF({piece} IS NULL, {number} <=> {witness}, {witness} IS NULL)");
        let stays = format!("NOT ({is_undecided}) OR ({witness} IS NULL AND {number} = 0)");
        let is_checked = format!("assert_true(NOT ({is_contradicted}), {CHANGED}) IS NULL");
        // The check must see the join's rows and no others. Spark moves no filter that is not deterministic, nor any
        // other filter past it.
        pairing.of(&salted).filter(format!("({is_checked} AND ({stays})) = (spark_partition_id() >= 0)"))
    }

    /// Returns a step with the copies, and their key's witness in the column of that name.
    fn beside_copies(&self, copies: &str, witness: &str, draft: &mut Draft) -> String {
        let (join, side) = (self.join, self.undecided.side);
        let (other, piece) = (&join.inputs[side.other()], &self.piece.name);
        let names = join.keys.iter().map(|_| draft.names.fresh("witnessed_value")).collect_vec();
        let key = join.key(side.other()).into_iter().zip(&names).map(|(part, name)| Item::named(part, name));
        let hot_rows = Select::from(&other.name).filter(join.has_key(side.other(), &self.keys, draft));
        let mut pieces = hot_rows.items(key.chain([Item::named(&self.piece.value, piece)]));
        // Any row will do, but the first rows of several keys might all be of one.
        if self.keys.len() == 1 {
            pieces = pieces.limit(ENOUGH_ROWS, None);
        }
        let pieces = draft.step(&format!("{}_pieces", other.label), pieces);
        let first = Item::named(format!("min({piece})"), witness);
        let witnesses = draft.step("witnesses", Select::from(&pieces).group_by(names.clone()).items([first]));

        let on = same_keys(join.key(side).iter().map(Expr::operand).zip(&names));
        let witnessed = Select::from(copies).join(JoinType::Left, &witnesses, on).broadcast(&witnesses);
        draft.step(&format!("{}_witnessed", join.inputs[side].label), witnessed)
    }
}
