//! Where in the program some time went: from stretches of threads to stacks, and from stacks to places.

mod blamed_spans;
mod key;
mod operators;
mod source_locations;
mod stack_times;
mod table;
mod tree;

pub use blamed_spans::{BlamedSpan, BlamedSpans};
pub use key::LocationKey;
pub use operators::{Launcher, OperatorTables};
pub use source_locations::SourceLocations;
pub use table::LocatedTime;
pub use tree::Branch;
