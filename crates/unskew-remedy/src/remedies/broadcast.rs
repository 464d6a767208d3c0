//! Copy the small side to every executor, so that the key is never shuffled.
//!
//! ```text
//! orders o LEFT JOIN cities c      8M orders, of which 6M have one city; 2 MiB of cities
//!
//! as written                       one task joins 6M orders
//! /*+ BROADCAST(c) */              each task of the scan of orders joins its own rows to all of cities
//! /*+ REPARTITION(16) */ too       16 tasks join 500,000 orders each; added unless the scan is known to be even
//! ```
//!
//! The rows stay the same because the join is the same: a hint changes only how Spark runs it. The remedy declines when
//! no side both fits the size guard and may be copied under the join's type, where Spark would ignore the hint.

use unskew_model::{JoinType, Side};

use super::Rewrite;
use crate::operator::Join;
use crate::recipe::{Draft, Select, Spread};
use crate::remedy::Remedy;
use crate::{Case, Decline, Price, Result, Sizing};

/// Which side of a join to broadcast, and how to repartition the other.
#[derive(Debug, Clone)]
pub struct BroadcastSides {
    pub small: Side,
    /// The repartitioning of the large side, if the tasks of its scan may be uneven.
    pub spread: Option<Spread>,
}

pub fn broadcast_sides(sizing: Sizing) -> Result<BroadcastSides> {
    let (shape, choice, statistics) = (sizing.case.shape, sizing.case.choice, sizing.case.statistics);
    let join_type = shape.join.as_ref().map_or(JoinType::Full, |join| join.join_type);
    let allowed = [Side::Right, Side::Left].into_iter().filter(|side| join_type.may_replicate(*side));
    let is_named = |side: Side| choice.small_side == Some(side);
    let small = allowed.min_by_key(|side| (!is_named(*side), statistics.bytes(*side).unwrap_or(u64::MAX)));
    let small = small.ok_or(Decline::NoSideToBroadcast(join_type))?;
    if !is_named(small) {
        require_small(small, join_type, sizing)?;
    }
    let work = sizing.skew().map_or(0, |skew| skew.work().iter().sum());
    Ok(BroadcastSides { small, spread: sizing.spread(small.other(), work) })
}

fn require_small(small: Side, join_type: JoinType, sizing: Sizing) -> Result<()> {
    let Case { shape, choice, statistics, .. } = sizing.case;
    let (label, guard) = (shape.label(small), choice.max_broadcast);
    match statistics.bytes(small) {
        Some(size) if size > guard => return Err(Decline::SideTooLarge { label, size, guard }),
        None if choice.remedy.is_none() => return Err(Decline::UnknownSize(label)),
        _ => {}
    }
    let is_hot_side = sizing.hot.iter().any(|key| key.larger_side() == small);
    let is_large = match sizing.skew() {
        Some(skew) => is_hot_side && skew.inputs[small].rows() > 2 * skew.inputs[small.other()].rows(),
        None => choice.remedy.is_none() && statistics.bytes(small.other()) <= statistics.bytes(small),
    };
    // Broadcasting the large side would work on a sample, and fail at full size.
    if is_large {
        return Err(Decline::OnlyHotSide { join_type, label });
    }
    Ok(())
}

pub(super) fn price(sizing: Sizing) -> Result<Option<Price>> {
    let BroadcastSides { small, .. } = broadcast_sides(sizing)?;
    Ok(sizing.skew().map(|skew| {
        let (large, work) = (small.other(), skew.work().iter().sum());
        let mut price = sizing.streamed(skew, large, work, skew.inputs[large].rows());
        price.stages.insert(0, sizing.reading(skew, small, 0));
        price.extra_shuffle_bytes -= skew.inputs[small].shuffled_bytes(skew.inputs[small].rows());
        price
    }))
}

/// The rewrite without steps, for a back end that can put the hints on the join where it is written.
pub fn in_place(sizing: Sizing) -> Result<Rewrite> {
    let (BroadcastSides { small, spread }, shape) = (broadcast_sides(sizing)?, sizing.case.shape);
    let mut summary = format!("broadcast {}", shape.label(small));
    if spread.is_some() {
        summary += &format!(", and deal {} out evenly, as its scan may have few tasks", shape.label(small.other()));
    }
    Ok(Rewrite::in_place(Remedy::Broadcast, summary, price(sizing)?))
}

pub(super) fn rewrite(join: &Join, sizing: Sizing, mut draft: Draft) -> Result<Rewrite> {
    let BroadcastSides { small, spread } = broadcast_sides(sizing)?;
    let (large, mut steps) = (small.other(), join.inputs.each_ref().map(|input| input.name.clone()));
    if spread.is_some() {
        let base_name = format!("{}_spread", join.inputs[large].label);
        steps[large] = draft.step(&base_name, Select::from(&steps[large]).spread(spread));
    }
    draft.step("joined", join.of(&steps, join.join_type).broadcast(&steps[small]));
    let Rewrite { summary, price, .. } = in_place(sizing)?;
    Ok(Rewrite { price, ..Rewrite::new(Remedy::Broadcast, draft, summary) })
}
