//! Adds up the times of many stacks by the place in the program that each stands for.

use super::key::{KernelNames, LocatedTime, LocationKey, place};
use super::stack_times::StackTime;
use crate::base::{nanos, sum_by};
use crate::trace::Trace;
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// Returns the time at each place, the costliest first. A place's library, callee and range are given only where they
/// hold more than half of its time.
pub fn time_by_location(trace: &Trace, kernels: &KernelNames, stack_times: &[StackTime]) -> Result<Vec<LocatedTime>> {
    let rows: Vec<LocatedTime> = stack_times.iter().filter_map(|time| place(trace, kernels, time)).collect();
    let totals = sum_by(rows.iter().map(|row| (row.key, [row.time.nanos() as f64])))?;
    let total_of: FxHashMap<LocationKey, [f64; 1]> = totals.iter().copied().collect();
    let libraries = main_values(&rows, &total_of, |row| row.library)?;
    let callees = main_values(&rows, &total_of, |row| row.callee)?;
    let ranges = main_values(&rows, &total_of, |row| row.range)?;
    let located = |(key, [time]): (LocationKey, [f64; 1])| {
        let [library, range] = [&libraries, &ranges].map(|main| main.get(&key).copied());
        let callee = callees.get(&key).copied();
        LocatedTime { key, time: nanos(time as i64), library, callee, range }
    };
    let mut places: Vec<LocatedTime> = totals.into_iter().map(located).collect();
    places.sort_by_key(|place| -place.time);
    Ok(places)
}

/// For each place, the value of `detail` that holds more than half of its time, if one does.
fn main_values<T: Copy + Eq + Hash>(
    rows: &[LocatedTime],
    total_of: &FxHashMap<LocationKey, [f64; 1]>,
    detail: fn(&LocatedTime) -> Option<T>,
) -> Result<FxHashMap<LocationKey, T>> {
    let sums = sum_by(rows.iter().filter_map(|row| Some(((row.key, detail(row)?), [row.time.nanos() as f64]))))?;
    Ok(sums.into_iter().filter(|((key, _), [time])| 2.0 * time > total_of[key][0]).map(|(pair, _)| pair).collect())
}
