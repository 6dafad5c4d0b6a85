//! Makes one finding of a cause that several phases show, since one fix cures it in all of them.

use super::Finding;
use crate::base::Duration;
use crate::causes::{Code, Detection, Recurrence};
use crate::timeline::Fix;
use rayon::prelude::*;

/// `detections` are in the order of their codes. The steady state's are kept apart from those that are paid once, and
/// so is each slow stretch of host code, which has a fix of its own.
pub fn findings<'a>(detections: Vec<(Code, Detection<'a>)>) -> Vec<Finding<'a>> {
    let mut groups: Vec<Vec<Finding>> = Vec::new();
    for finding in detections.into_iter().map(|(code, detection)| Finding::new(code, detection)) {
        let is_same = |group: &&mut Vec<Finding>| {
            let is_start_up = finding.recurrence() == Recurrence::Startup && finding.replayed_fix().is_none();
            group[0].code == finding.code && group[0].recurrence() == finding.recurrence() && !is_start_up
        };
        match groups.iter_mut().find(is_same) {
            Some(group) => group.push(finding),
            None => groups.push(vec![finding]),
        }
    }
    groups.into_par_iter().with_max_len(1).map(merged).collect()
}

/// The phase in which the fix gains most words the finding.
fn merged(mut group: Vec<Finding>) -> Finding {
    if group.len() > 1 {
        let fixes: Vec<Fix> = group.iter_mut().filter_map(|finding| finding.detection.fix.take()).collect();
        let fix = if fixes.is_empty() { None } else { Some(Fix::joining(fixes)) };
        let gains = fix.as_ref().zip(group[0].detection.phase).and_then(|(fix, phase)| phase.gains(&[fix]).ok());
        let worth = |finding: &Finding| {
            let phase = finding.detection.phase?;
            Some((gains.as_ref().map_or(Duration::ZERO, |gains| gains.of(&phase)), phase.time()))
        };
        group.sort_by_key(|finding| std::cmp::Reverse(worth(finding)));
        group[0].detection.fix = fix;
    }
    let elsewhere = group.split_off(1).into_iter().map(|finding| finding.detection).collect();
    Finding { elsewhere, ..group.remove(0) }
}
