//! The table of ranks by collectives, computed with polars.

use crate::base::{Duration, Id, Registry, id, nanos};
use crate::inputs::Analysis;
use crate::timeline::{Member, RankId};
use crate::trace::Pattern;
use anyhow::Result;
use polars::prelude::{DataFrame, DataType, IntoLazy, col, df, len, lit};

id! { CollectiveKindId }

/// Collectives that are alike: their pattern, and the size of their communicator where that is known.
type CollectiveKind = (Pattern, Option<usize>);

/// What one rank spent on one sort of collective in the steady state.
pub struct RankCollectives {
    pub rank: RankId,
    pub sort: CollectiveKind,
    pub count: usize,
    /// How many of them it was the last to join.
    pub last: usize,
    pub waiting: Duration,
    /// This includes any waiting for ranks that were not recorded.
    pub transfer: Duration,
}

/// By rank, then by the order in which the sorts first come.
pub fn collective_table(run: &Analysis) -> Result<Vec<RankCollectives>> {
    let collectives = &run.graph.collectives;
    let steady: Vec<&Member> =
        collectives.all_members().filter(|member| run.phases.window.contains(member.transfer.end)).collect();
    if steady.is_empty() {
        return Ok(Vec::new());
    }
    let mut sorts: Registry<CollectiveKindId, CollectiveKind> = Registry::default();
    let mut sort_of = |member: &Member| {
        let collective = collectives.list[member.collective];
        sorts.intern((collective.pattern, collective.ranks)).index() as i64
    };
    let each =
        |figure: &mut dyn FnMut(&Member) -> i64| steady.iter().map(|member| figure(member)).collect::<Vec<i64>>();
    let members: DataFrame = df!(
        "rank" => each(&mut |member| member.rank.index() as i64),
        "sort" => each(&mut sort_of),
        "present" => each(&mut |member| collectives.members.get(member.collective).len() as i64),
        "waiting" => each(&mut |member| member.waiting.len().nanos()),
        "transfer" => each(&mut |member| member.transfer.len().nanos()),
    )?;
    let came_last = col("waiting").eq(lit(0)).and(col("present").gt(lit(1)));
    let figures = [
        ("count", len()),
        ("last", came_last.cast(DataType::Int64).sum()),
        ("waiting", col("waiting").sum()),
        ("transfer", col("transfer").sum()),
    ];
    let figures = figures.map(|(title, figure)| figure.cast(DataType::Int64).alias(title));
    let sums = members.lazy().group_by([col("rank"), col("sort")]).agg(figures);
    let collective_table = sums.sort(["rank", "sort"], Default::default()).collect()?;
    let column = |title: &str| collective_table.column(title)?.i64();
    let rank = column("rank")?;
    let sort = column("sort")?;
    let count = column("count")?;
    let last = column("last")?;
    let waiting = column("waiting")?;
    let transfer = column("transfer")?;
    let row = |row: usize| {
        Some(RankCollectives {
            rank: RankId::from(rank.get(row)? as usize),
            sort: sorts[CollectiveKindId::from(sort.get(row)? as usize)],
            count: count.get(row)? as usize,
            last: last.get(row)? as usize,
            waiting: nanos(waiting.get(row)?),
            transfer: nanos(transfer.get(row)?),
        })
    };
    Ok((0..collective_table.height()).filter_map(row).collect())
}
