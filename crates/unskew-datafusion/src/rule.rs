//! The optimizer rule that replaces DataFusion's stock hash join with the skew join.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::exec::SkewJoinExec;

/// Adds the skew join to a session.
///
/// The skew join's rule goes just before `EnsureRequirements`, which plans repartitions. So the join's inputs are not
/// repartitioned, and an operator above the join gets the repartition that it needs. A session without
/// `EnsureRequirements` is returned unchanged.
pub fn with_skew_join(state: SessionState) -> SessionState {
    let mut rules = state.physical_optimizers().to_vec();
    let Some(at) = rules.iter().position(|rule| rule.name() == EnsureRequirements::new().name()) else { return state };
    rules.insert(at, Arc::new(UseSkewJoin));
    SessionStateBuilder::new_from_existing(state).with_physical_optimizer_rules(rules).build()
}

#[derive(Debug)]
struct UseSkewJoin;

impl PhysicalOptimizerRule for UseSkewJoin {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let replace = |node: Arc<dyn ExecutionPlan>| match node.downcast_ref::<HashJoinExec>() {
            Some(join) if is_covered(join) => {
                let exec = SkewJoinExec::new(join.builder().build()?, config.execution.target_partitions);
                Ok(Transformed::yes(Arc::new(exec) as Arc<dyn ExecutionPlan>))
            }
            _ => Ok(Transformed::no(node)),
        };
        plan.transform_up(replace).data()
    }

    fn name(&self) -> &str {
        "UseSkewJoin"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn is_covered(join: &HashJoinExec) -> bool {
    let has_flat_keys = join.on().iter().all(|(left, right)| {
        matches!((left.data_type(&join.left().schema()), right.data_type(&join.right().schema())), (Ok(a), Ok(b)) if a == b && !a.is_nested() && !a.is_null())
    });
    let is_bounded = [join.left(), join.right()].iter().all(|input| !input.boundedness().is_unbounded());
    let is_mark = matches!(join.join_type(), JoinType::LeftMark | JoinType::RightMark);
    has_flat_keys && is_bounded && !is_mark && !join.null_aware && join.fetch().is_none()
}
