//! `trace-lens explain`.

use super::output::print;
use crate::causes::{CAUSES, by_code};
use crate::report::{manual, terminal::Screen};
use anyhow::Result;
use clap::builder::PossibleValuesParser;

/// Say what a cause is, how it is recognised and how to cure it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trace-lens explain driver-lock")]
pub struct Args {
    /// A cause's code; with none, they are listed
    #[arg(value_parser = PossibleValuesParser::new(CAUSES.map(|cause| cause.code)))]
    code: Option<String>,
    /// Print the whole text as Markdown
    #[arg(long)]
    markdown: bool,
}

pub fn run(args: &Args) -> Result<()> {
    print(&match (args.code.as_deref().and_then(by_code), args.markdown) {
        (None, false) => manual::index(&Screen::of_stdout()),
        (Some(cause), false) => manual::page(cause, &Screen::of_stdout()),
        (None, true) => manual::markdown(&CAUSES)?,
        (Some(cause), true) => manual::markdown(&[cause])?,
    })
}
