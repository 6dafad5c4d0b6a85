//! The places of every cause, summed with polars.

use super::LocationKey;
use super::key::{KernelNames, place};
use super::stack_times::StackTime;
use crate::base::{Duration, Id, Registry, id, nanos};
use crate::inputs::Analysis;
use crate::trace::Name;
use anyhow::Result;
use polars::prelude::{DataFrame, IntoLazy, LazyFrame, SortMultipleOptions, col, df};
use rustc_hash::FxHashMap;

id! { LocationKeyId }

/// What a place called, and the range that it lay in, are given only where they hold more than half of its time.
#[derive(Clone, Copy)]
pub struct LocatedTime {
    pub key: LocationKey,
    pub time: Duration,
    pub library: Option<Name>,
    pub callee: Option<Name>,
    pub range: Option<Name>,
}

const DETAILS: [&str; 3] = ["library", "callee", "range"];

/// For each list of hits, its places, the costliest first.
pub fn locate_all(run: &Analysis, causes: &[&[StackTime]]) -> Result<Vec<Vec<LocatedTime>>> {
    let mut places = vec![Vec::new(); causes.len()];
    if causes.iter().all(|hits| hits.is_empty()) {
        return Ok(places);
    }
    let mut known: Registry<LocationKeyId, LocationKey> = Registry::default();
    let hits = frame_of_hits(run, causes, &mut known)?;
    if hits.height() == 0 {
        return Ok(places);
    }
    let [libraries, callees, ranges] = DETAILS.map(|detail| main_detail(&hits, detail));
    let libraries = libraries?;
    let callees = callees?;
    let ranges = ranges?;
    let order = SortMultipleOptions::default().with_order_descending_multi([true, false]);
    let sums = summed(&hits, &[]).sort(["time", "spot"], order).collect()?;
    for (key @ (cause, spot), time) in keys(&sums)?.zip(sums.column("time")?.i64()?.into_no_null_iter()) {
        let mostly = |main: &MainDetails| main.get(&key).filter(|(_, part)| 2 * part > time).map(|(name, _)| *name);
        places[cause as usize].push(LocatedTime {
            key: known[LocationKeyId::from(spot as usize)],
            time: nanos(time),
            library: mostly(&libraries),
            callee: mostly(&callees),
            range: mostly(&ranges),
        });
    }
    Ok(places)
}

fn frame_of_hits(
    run: &Analysis,
    causes: &[&[StackTime]],
    known: &mut Registry<LocationKeyId, LocationKey>,
) -> Result<DataFrame> {
    let kernels = KernelNames::of(run);
    let number = |name: Option<Name>| name.map(|name| name.index() as u32);
    let mut cause = Vec::new();
    let mut spot = Vec::new();
    let mut time = Vec::new();
    let mut library = Vec::new();
    let mut callee = Vec::new();
    let mut range = Vec::new();
    for (hits, index) in causes.iter().zip(0u32..) {
        for found in *hits {
            let Some(placed) = place(run.trace, &kernels, found) else { continue };
            cause.push(index);
            spot.push(known.intern(placed.key).index() as u32);
            time.push(found.time.nanos());
            library.push(number(placed.library));
            callee.push(number(placed.callee));
            range.push(number(found.range));
        }
    }
    Ok(
        df!("cause" => cause, "spot" => spot, "time" => time, "library" => library, "callee" => callee, "range" => range)?,
    )
}

/// The time of each place of each cause, split by some further columns.
fn summed(hits: &DataFrame, further: &[&str]) -> LazyFrame {
    let keys: Vec<_> = ["cause", "spot"].iter().chain(further).map(|title| col(*title)).collect();
    hits.clone().lazy().group_by(keys).agg([col("time").sum()])
}

fn keys(sums: &DataFrame) -> Result<impl Iterator<Item = (u32, u32)>> {
    Ok(sums.column("cause")?.u32()?.into_no_null_iter().zip(sums.column("spot")?.u32()?.into_no_null_iter()))
}

/// By cause and place: the value with the most time, and that time.
type MainDetails = FxHashMap<(u32, u32), (Name, i64)>;

fn main_detail(hits: &DataFrame, detail: &str) -> Result<MainDetails> {
    let sums =
        summed(hits, &[detail]).filter(col(detail).is_not_null()).sort(["time"], Default::default()).collect()?;
    let names = sums.column(detail)?.u32()?.into_no_null_iter().map(|name| Name::from(name as usize));
    Ok(keys(&sums)?.zip(names.zip(sums.column("time")?.i64()?.into_no_null_iter())).collect())
}
