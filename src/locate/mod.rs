//! Where in the program some time went: from stretches of threads to stacks, and from stacks to places.

mod blamed_spans;
mod key;
mod operators;
mod source_locations;
mod stack_times;
mod table;
mod tree;

pub use blamed_spans::{Site, Sites};
pub use key::Spot;
pub use operators::{Launcher, OperatorTables};
pub use source_locations::Whereabouts;
pub use table::LocatedTime;
pub use tree::Branch;
