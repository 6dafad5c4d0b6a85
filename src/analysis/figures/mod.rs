//! A run's plain figures, which no cause changes: sums, tables, and where the time went.

mod account;
mod idling;
mod interference;
mod loads;
mod tables;
mod totals;

pub use account::{Activity, account, parts_of};
pub use idling::{Charge, Idling};
pub use interference::{Interference, interference};
pub use loads::Load;
pub use tables::{Entry, Tables, WorkKind, by_name, sort_by_cost};
pub use totals::{Busy, Totals};
