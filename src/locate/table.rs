//! Adds up the times of many stacks by the place in the program that each stands for.

use super::key::{KernelNames, LocatedTime, LocationKey, place};
use super::stack_times::StackTime;
use crate::base::{nanos, sum_by};
use crate::trace::{Name, Trace};
use anyhow::Result;
use rustc_hash::FxHashMap;

/// Returns the time at each place, the costliest first. A place's library, callee and range are given only where they
/// hold more than half of its time.
pub fn time_by_location(trace: &Trace, kernels: &KernelNames, stack_times: &[StackTime]) -> Result<Vec<LocatedTime>> {
    let rows: Vec<LocatedTime> = stack_times.iter().filter_map(|time| place(trace, kernels, time)).collect();
    let totals = sum_by(rows.iter().map(|row| (row.key, [row.time.nanos() as f64])))?;
    let total_of: FxHashMap<LocationKey, [f64; 1]> = totals.iter().copied().collect();
    let main_values = |detail: fn(&LocatedTime) -> Option<Name>| -> Result<FxHashMap<LocationKey, Name>> {
        let sums = sum_by(rows.iter().filter_map(|row| Some(((row.key, detail(row)?), [row.time.nanos() as f64]))))?;
        Ok(sums.into_iter().filter(|((key, _), [time])| 2.0 * time > total_of[key][0]).map(|(pair, _)| pair).collect())
    };
    let libraries = main_values(|row| row.library)?;
    let callees = main_values(|row| row.callee)?;
    let ranges = main_values(|row| row.range)?;
    let located = |(key, [time]): (LocationKey, [f64; 1])| {
        let [library, callee, range] = [&libraries, &callees, &ranges].map(|main| main.get(&key).copied());
        LocatedTime { key, time: nanos(time as i64), library, callee, range }
    };
    let mut places: Vec<LocatedTime> = totals.into_iter().map(located).collect();
    places.sort_by_key(|place| -place.time);
    Ok(places)
}
