//! `trace-lens explain`.

use super::output::print;
use crate::causes::Code;
use crate::report::manual;
use crate::report::terminal::Screen;
use anyhow::Result;
use clap::builder::PossibleValuesParser;

/// Say what a cause is, how it is recognised and how to cure it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  trace-lens explain driver-lock")]
pub struct ExplainArgs {
    /// A cause's code; with none, they are listed
    #[arg(value_parser = PossibleValuesParser::new(Code::ALL.iter().map(|code| code.as_str())))]
    code: Option<String>,
    /// Print the whole text as Markdown
    #[arg(long)]
    markdown: bool,
}

pub fn run(args: &ExplainArgs) -> Result<()> {
    print(&match (args.code.as_deref().and_then(Code::parse), args.markdown) {
        (None, false) => manual::index(&Screen::of_stdout()),
        (Some(code), false) => manual::page(code.cause(), &Screen::of_stdout()),
        (None, true) => manual::markdown(Code::ALL)?,
        (Some(code), true) => manual::markdown(&[code])?,
    })
}
