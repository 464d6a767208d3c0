//! Cut each hot key into pieces, and copy its partners to every piece.
//!
//! With the key `a` hot on the left, and cut into 2 pieces:
//!
//! ```text
//! left          left_piece = pmod(hash(k, id), pieces)      right         left_copy = each of 0 .. pieces - 1
//! k=a  id=1     0                                           k=a  name=x   0
//! k=a  id=2     1                                           k=a  name=x   1
//! k=a  id=3     0
//! k=b  id=4     0                                           k=b  name=y   0
//!
//! ON left.k = right.k AND left_piece = left_copy   ─►   (1, x) (3, x)  |  (2, x)  |  (4, y)
//! ```
//!
//! The rows stay the same because a row of the cut side goes to one piece, chosen by a hash of the row, and a partner
//! goes to every piece, so each pair meets exactly once. A key that is hot on both sides is cut both ways, into a grid.
//! Other keys have one piece, and NULL keys are cut without any copy, as they match nothing. Where the join type keeps
//! unmatched rows of a copied side, no single piece can tell that a row is unmatched. [`Unmatched`] has the ways to
//! find that out.
//!
//! The remedy declines a key that cannot be compared with a literal, a key whose value may change between that
//! comparison and the join, and rows that have nothing but their key to hash.

use itertools::Itertools;
use unskew_model::units::counted;
use unskew_model::{JoinType, Side, Sides, SparkVersion};

use super::Rewrite;
use super::regroup_copies::{UndecidedCopies, regroup_copies};
use crate::expression::{Expression, array, call, case, column, explode_sequence, pmod};
use crate::helper_columns::{COPY, PIECE};
use crate::operator::Join;
use crate::price::{Stage, Work};
use crate::recipe::{Draft, Item, Select, Spread};
use crate::remedy::Remedy;
use crate::sizing::Partitions;
use crate::{Case, Choice, HotKey, HotSide, Lineage, Price, Result, Sizing};

/// How one hot key is cut into pieces. Each cell of the grid joins one left piece to one right piece.
struct SaltGrid<'a> {
    key: &'a HotKey,
    /// How many pieces the key's rows are cut into on each side.
    cuts: Sides<u64>,
    never_matches: bool,
}

/// A column that salting adds to one side.
#[derive(Clone)]
struct Salt {
    value: Expression,
    name: String,
}

/// How the salted sides are joined.
struct SaltedJoin<'a> {
    join: &'a Join,
    /// The join with each key as the salted join's result holds it: a computed key may have become a column.
    carried: &'a Join,
    condition: Expression,
    /// The side to name in a `SHUFFLE_HASH` hint, where that is safe.
    hashed: Option<Side>,
}

/// How the copied rows that matched nothing are found, where the join keeps those.
#[derive(Clone, Copy, PartialEq)]
enum Unmatched {
    /// With only equalities, a row is unmatched if a second reading of the other side does not show its key.
    LookedUp,
    /// A second reading of both sides finds the unmatched rows, and a union adds them.
    UnionBranch,
    /// A second shuffle brings each row's copies together: see [`regroup_copies`].
    Regrouped,
}

impl Unmatched {
    fn of(join_type: JoinType, has_predicate: bool, may_read_twice: bool, choice: &Choice) -> Self {
        match may_read_twice {
            // A semi join cannot use a lookup, because the one copy that a lookup keeps of a row may lie in a piece
            // that holds no match.
            true if !has_predicate && join_type != JoinType::Semi => Self::LookedUp,
            true if !choice.avoids_union => Self::UnionBranch,
            _ => Self::Regrouped,
        }
    }
}

impl SaltedJoin<'_> {
    fn of(&self, salted: &Sides<String>) -> Select {
        let joined = self.join.on(salted, self.join.join_type, self.condition.clone());
        Select { shuffle_hash: self.hashed.map(|side| salted[side].clone()), ..joined }
    }
}

impl<'a> SaltGrid<'a> {
    /// Shapes a grid of about `cells` cells, so that a cell reads about as many rows of one side as of the other.
    fn new(key: &'a HotKey, cells: u64, never_matches: bool) -> Self {
        let (large, small) = (key.larger_side(), key.larger_side().other());
        let (balance, most) = match (&key.counted, key.side) {
            (Some(key), _) => (key.rows[small] as f64 / key.rows[large].max(1) as f64, key.rows[small].max(1)),
            (None, HotSide::Both) => (1.0, cells),
            (None, _) => (0.0, 1),
        };
        let mut cuts = [cells; 2];
        if never_matches {
            cuts[small] = if balance * cells as f64 > 1.0 { cells } else { 1 };
        } else {
            cuts[small] = ((cells as f64 * balance).sqrt() as u64).clamp(1, most);
            cuts[large] = cells.div_ceil(cuts[small]);
        }
        Self { key, cuts, never_matches }
    }

    fn all(sizing: Sizing<'a>) -> Vec<Self> {
        let of_key =
            |(key, cells): (&'a HotKey, u64)| Self::new(key, cells, sizing.case.shape.never_matches(&key.values));
        sizing.hot.iter().zip(sizing.pieces()).map(of_key).collect()
    }

    fn cells(&self) -> u64 {
        let [left, right] = self.cuts;
        if self.never_matches { left.max(right) } else { left * right }
    }

    fn copies(&self, side: Side) -> u64 {
        if self.never_matches { 1 } else { self.cuts[side.other()] }
    }
}

/// The price of salting as estimated from the shape alone, before the recipe is written.
pub(super) fn usual_price(sizing: Sizing) -> Option<Price> {
    let Case { shape, choice, .. } = sizing.case;
    let join = shape.join.as_ref()?;
    let may_read_twice = !shape.has_costly_input() && !shape.lineage.iter().any(|input| input.parses_text);
    price(sizing, Unmatched::of(join.join_type, join.has_predicate, may_read_twice, choice))
}

fn undecided_sides(sizing: Sizing, grids: &[SaltGrid]) -> Vec<Side> {
    let is_kept = |side: Side| sizing.case.shape.join.as_ref().is_some_and(|join| !join.join_type.may_replicate(side));
    Side::BOTH.into_iter().filter(|side| is_kept(*side) && !copied_keys(grids, *side).is_empty()).collect()
}

/// The price of a salted join. A salt adds a column to the key, and Spark's radix sort takes only a key of one column,
/// so a salted join sorts more slowly than the plain join. The price leaves that difference out.
fn price(sizing: Sizing, unmatched: Unmatched) -> Option<Price> {
    let (skew, grids) = (sizing.skew()?, SaltGrid::all(sizing));
    let mut partitions = Partitions::without(skew, sizing.counted());
    for (grid, key) in grids.iter().filter_map(|grid| Some((grid, grid.key.counted.as_ref()?))) {
        let read = Side::BOTH.map(|side| key.rows[side] * grid.copies(side));
        partitions.land(key.hash, 0..grid.cells() as i32, read, key.work().max(read.iter().sum()));
    }
    let mut price = match sizing.explodes() {
        true => sizing.one_pass(skew, partitions.work.clone(), partitions.largest()),
        false => sizing.one_merged_pass(skew, &partitions),
    };
    let sides_read = Side::BOTH.into_iter().filter(|side| skew.inputs[*side].rows() > 0);
    for (side, reading) in sides_read.zip(&mut price.stages) {
        reading.work.extend(grids.iter().any(|grid| grid.cuts[side] > 1).then_some(Work::Place));
    }
    let shuffled = Side::BOTH.map(|side| skew.inputs[side].shuffled_bytes(partitions.rows()[side]));
    let written = skew.inputs.each_ref().map(|input| input.shuffled_bytes(input.rows()));
    price.extra_shuffle_bytes = shuffled.iter().sum::<i64>() - written.iter().sum::<i64>();

    let sides = undecided_sides(sizing, &grids);
    match unmatched {
        _ if sides.is_empty() => {}
        Unmatched::LookedUp => {
            price.stages.last_mut()?.work.extend(sides.iter().map(|_| Work::Probe));
            price.stages.extend(sides.iter().map(|side| sizing.reading(skew, side.other(), 0)));
        }
        Unmatched::UnionBranch => {
            price.stages.extend(Side::BOTH.repeat(sides.len()).into_iter().map(|side| sizing.reading(skew, side, 0)));
        }
        Unmatched::Regrouped => {
            price.stages.push(Stage::new(price.task_rows.clone(), [Work::Shuffle(1.0), Work::Merge, Work::Window]));
            price.extra_shuffle_bytes += shuffled.iter().sum::<i64>();
        }
    }
    Some(price)
}

pub(super) fn rewrite(join: &Join, sizing: Sizing, mut draft: Draft) -> Result<Rewrite> {
    join.require_testable_key()?;
    let grids = SaltGrid::all(sizing);
    let mut salts: Sides<Vec<Salt>> = Default::default();
    let (mut condition, mut copy_numbers) = (Expression::from(&join.condition), [None, None]);
    for cut in Side::BOTH {
        let Some(count) = piece_count(join, &grids, cut, cut, &draft) else { continue };
        let [piece, copy] = [PIECE, COPY].map(|role| draft.names.fresh(&format!("{cut}_{role}")));
        condition = condition.and(column(&piece).equals(column(&copy)));
        draft.recipe.salts.push(Side::BOTH.map(|side| if side == cut { piece.clone() } else { copy.clone() }));
        let row_hash = join.inputs[cut].row_hash_beside(&join.key(cut))?;
        salts[cut].push(Salt { value: pmod(row_hash, count), name: piece });
        let copies = piece_count(join, &grids, cut, cut.other(), &draft);
        // Spark would take a constant out of the join's key, and then shuffle by the user's key alone.
        let value = copies.as_ref().map_or(call("explode", [array([0])]), |count| explode_sequence(0, count - 1));
        copy_numbers[cut.other()] = copies.map(|count| (column(&copy), count));
        salts[cut.other()].push(Salt { value, name: copy });
    }
    let keeps_copies = |side: Side| join.join_type.keeps_unmatched(side) && copy_numbers[side].is_some();
    let (carried, key_columns) = match Side::BOTH.into_iter().any(keeps_copies) {
        true => join.with_keys_as_columns(&mut draft),
        false => (join.clone(), Default::default()),
    };
    let salted = Side::BOTH.map(|side| salted_side(join, side, &salts[side], &key_columns[side], sizing, &mut draft));

    let undecided = |side: Side| {
        let (number, count) = copy_numbers[side].clone().filter(|_| !join.join_type.may_replicate(side))?;
        let is_copied = carried.has_key(side, &copied_keys(&grids, side), &draft);
        let condition = match salts[side.other()].first() {
            Some(partner) if !join.join_type.only_filters() => column(&partner.name).is_null().and(is_copied),
            _ => is_copied,
        };
        Some(UndecidedCopies { side, condition, number, count })
    };
    let undecided = Side::BOTH.into_iter().filter_map(undecided).collect_vec();
    let salted_join = SaltedJoin { join, carried: &carried, condition, hashed: side_to_hash(join, &grids, sizing) };
    let may_read_twice = !prefers_one_pass(join, sizing) && join.read_twice().is_ok();
    let unmatched = Unmatched::of(join.join_type, join.predicate_columns.is_some(), may_read_twice, sizing.case.choice);
    let branches = match unmatched {
        _ if undecided.is_empty() => vec![salted_join.of(&salted)],
        Unmatched::LookedUp => vec![with_unmatched_looked_up(&salted_join, &grids, &salted, &undecided, &mut draft)],
        Unmatched::UnionBranch => with_unmatched_as_branches(&salted_join, &grids, &salted, &undecided, &mut draft)?,
        Unmatched::Regrouped => {
            let sides = Side::BOTH.into_iter().filter(|side| *side == Side::Left || !join.join_type.only_filters());
            let shuffle_key = sides.flat_map(|side| salted_key(&carried, side, &salts[side])).collect();
            vec![regroup_copies(&carried, salted_join.of(&salted), &undecided, shuffle_key, &mut draft)?]
        }
    };
    draft.union("joined", branches);

    let (keys, pieces) =
        (counted(grids.len() as u64, "hot key"), counted(grids.iter().map(SaltGrid::cells).sum(), "piece"));
    Ok(Rewrite {
        cautions: vec!["rows that are identical in every hashed column stay in one piece".into()],
        price: price(sizing, unmatched),
        holds_back_filters: unmatched == Unmatched::Regrouped && !undecided.is_empty(),
        ..Rewrite::new(Remedy::Salt, draft, format!("cut {keys} into {pieces}, and copy only the rows that match"))
    })
}

/// Whether a salted join should regroup its copies by a second shuffle, because that costs less than reading the inputs
/// again. Regrouping keeps Spark from pushing later filters below the join. So where Spark would push such filters, a
/// costly input counts only if its plan is long.
fn prefers_one_pass(join: &Join, sizing: Sizing) -> bool {
    let is_filtered = join.inputs.iter().any(|input| input.gains_filters);
    let is_costly = |input: &Lineage| input.operators > 0 && !input.is_cheap() && (!is_filtered || input.is_long());
    sizing.case.shape.lineage.iter().any(|input| input.parses_text || is_costly(input))
}

/// The side that a full join should build hash tables of, if any. A full join cannot broadcast, but a side that is
/// small enough to broadcast also fits each task's hash table.
fn side_to_hash(join: &Join, grids: &[SaltGrid], sizing: Sizing) -> Option<Side> {
    let Case { shape, statistics, choice, cluster } = sizing.case;
    let is_full = shape
        .join
        .as_ref()
        .is_some_and(|join| join.join_type == JoinType::Full && join.hints.iter().all(Option::is_none));
    // A later filter may narrow a full join to a left join, whose hashed form can get a predicate wrong in Spark 3.5.
    let is_safe = join.predicate_columns.is_none() && cluster.conf.version >= SparkVersion(3, 5);
    let is_small = |side: &Side| {
        grids.iter().all(|grid| grid.cuts[*side] == 1)
            && statistics.bytes(*side).is_some_and(|size| size <= choice.max_broadcast)
    };
    Side::BOTH.into_iter().find(is_small).filter(|_| is_full && is_safe)
}

/// The salted join, keeping an unmatched copy only if it is the row's first copy and the other side lacks the row's
/// key.
fn with_unmatched_looked_up(
    salted_join: &SaltedJoin,
    grids: &[SaltGrid],
    salted: &Sides<String>,
    undecided: &[UndecidedCopies],
    draft: &mut Draft,
) -> Select {
    let (join, mut rows) = (salted_join.join, salted_join.of(salted));
    for UndecidedCopies { side, condition, number, .. } in undecided {
        let with_copies = draft.step("with_copies", rows.adding([]));
        let is_copied = join.has_key(side.other(), &copied_keys(grids, *side), draft);
        let others = Select::from(&join.inputs[side.other()].name).filter(is_copied);
        let (matched, on) = join.looked_up(draft, *side, others, salted_join.carried);
        rows = Select::from(&with_copies)
            .join(JoinType::Anti, &matched, on.and(condition.clone()))
            .broadcast(&matched)
            .filter((!condition.clone()).or(number.clone().equals(0)));
        draft.recipe.lookups.push(matched);
    }
    rows.items(join.output_items())
}

/// The branches of a union: the salted join without its undecided copies, and then, for each copied side, the rows that
/// the original join returns in place of those copies.
fn with_unmatched_as_branches(
    salted_join: &SaltedJoin,
    grids: &[SaltGrid],
    salted: &Sides<String>,
    undecided: &[UndecidedCopies],
    draft: &mut Draft,
) -> Result<Vec<Select>> {
    let (join, mut branches) = (salted_join.join, vec![salted_join.of(salted)]);
    for UndecidedCopies { side, condition: is_undecided, .. } in undecided {
        let copied = copied_keys(grids, *side);
        branches[0] = branches[0].clone().filter(!is_undecided.clone());
        let rows = copied_rows(join, *side, &copied, draft);
        let pairs = join.on(salted, JoinType::Inner, salted_join.condition.clone());
        let pairs = pairs.filter(join.has_key(*side, &copied, draft));
        branches.push(join.decided_separately(draft, *side, &rows, pairs)?);
    }
    Ok(branches)
}

fn copied_keys<'a>(grids: &[SaltGrid<'a>], side: Side) -> Vec<&'a HotKey> {
    grids.iter().filter(|grid| grid.copies(side) > 1).map(|grid| grid.key).collect()
}

/// An expression, over a row of `side`, for the number of pieces that the row's key has on the `cut` side. `None` if
/// every key has one piece there.
fn piece_count(join: &Join, grids: &[SaltGrid], cut: Side, side: Side, draft: &Draft) -> Option<Expression> {
    let arm = |grid: &SaltGrid| {
        let test = if grid.never_matches { join.has_null_key(side) } else { join.has_key(side, &[grid.key], draft) };
        (test, grid.cuts[cut].into())
    };
    let arms =
        grids.iter().filter(|grid| grid.cuts[cut] > 1 && (side == cut || !grid.never_matches)).map(arm).collect_vec();
    (!arms.is_empty()).then(|| case(arms, 1))
}

/// The values by which one side of the salted join is shuffled: the join's key, and then that side's salts.
fn salted_key(join: &Join, side: Side, salts: &[Salt]) -> Vec<Expression> {
    join.key(side).into_iter().map(Expression::from).chain(salts.iter().map(|salt| column(&salt.name))).collect()
}

fn salted_side(join: &Join, side: Side, salts: &[Salt], keys: &[Item], sizing: Sizing, draft: &mut Draft) -> String {
    let (input, key) = (&join.inputs[side], join.key(side));
    let by = salted_key(join, side, salts);
    // AQE merges partitions by the bytes that they read, which would put exploding pieces back together.
    let is_pinned = sizing.explodes() && key.iter().all(|part| part.as_column().is_some());
    let spread = is_pinned.then(|| Spread::Repartition { partitions: sizing.partitions(), by });
    let items = salts.iter().map(|salt| Item::named(&salt.value, &salt.name)).chain(keys.iter().cloned());
    draft.step(&format!("{}_salted", input.label), Select::from(&input.name).adding(items).spread(spread))
}

/// Adds steps with each side's rows of `keys`, which are the keys whose rows on `side` are copied.
fn copied_rows(join: &Join, side: Side, keys: &[&HotKey], draft: &mut Draft) -> Sides<String> {
    Side::BOTH.map(|read_side| {
        // If the join has a predicate, the salted join's pairs tell which rows matched, so the other side needs no
        // step.
        if read_side != side && join.predicate_columns.is_some() {
            return String::new();
        }
        let (input, role) = (&join.inputs[read_side], if read_side == side { "partners" } else { "hot" });
        let rows = Select::from(&input.name).filter(join.has_key(read_side, keys, draft));
        draft.step(&format!("{}_{role}", input.label), rows)
    })
}
