//! Has each gather check its own indices, which saves a launch.

use std::collections::HashMap;

use super::Fitted;
use crate::schedule::{BufferId, Kind, View};

pub(super) fn fuse_checks(tasks: &mut Vec<Fitted>) {
    let has_checks = tasks.iter().any(|(task, _)| matches!(task.kind, Kind::Check { .. }));
    // The checks that may still move down, by the elements that they read.
    let mut waiting: HashMap<View, usize> = HashMap::new();
    let mut fused = vec![false; tasks.len()];
    for at in 0..tasks.len() {
        let task = &tasks[at].0;
        let writes_state = task.writes().iter().any(|view| view.buffer == BufferId::STATES);
        match task.kind {
            Kind::Check { .. } => waiting.extend(task.inputs[0].as_view().map(|x| (x.clone(), at))),
            Kind::Gather => {
                if let Some(check) = task.inputs[1].as_view().and_then(|x| waiting.remove(x)) {
                    (tasks[at].1.check, fused[check]) = (Some(tasks[check].0.kind.clone()), true);
                }
            }
            Kind::Control(_) | Kind::Custom { .. } => waiting.clear(),
            _ if writes_state => waiting.clear(),
            _ => {}
        }
        tasks[at].1.is_guarded = has_checks && writes_state;
    }
    let mut fused = fused.into_iter();
    tasks.retain(|_| fused.next() == Some(false));
}
