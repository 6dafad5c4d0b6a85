//! The causes' manual pages: for the terminal, and as `docs/causes.md`.

use super::terminal::Screen;
use crate::causes::{Cause, CauseFlags, Code};
use anyhow::Result;
use serde_json::json;

pub fn index(screen: &Screen) -> String {
    let rows: Vec<_> = Code::ALL.iter().map(|code| (code.as_str(), code.cause().page.title)).collect();
    format!("{}\n\nRun `trace-lens explain CODE` for one cause.\n", screen.listing(&rows))
}

pub fn page(cause: &Cause, screen: &Screen) -> String {
    let page = &cause.page;
    let prose = |heading, text| format!("{}\n{}", screen.bold(heading), screen.wrap(text, "  ", "  ").join("\n"));
    let code = |heading: &str, text: &str| format!("{}\n{}", screen.bold(heading), textwrap::indent(text, "    "));
    let parts = [
        screen.bold(&format!("{}: {}", cause.code, page.title)),
        prose("What it is", page.what),
        prose("How it is recognised", page.recognised),
        prose("How to cure it", page.cure),
        code("Before", page.before),
        code("After", page.after),
    ];
    parts.join("\n\n") + "\n"
}

pub fn markdown(codes: &[Code]) -> Result<String> {
    let page = |code: &Code| json!({ "code": code, "phase": code.cause().recurrence(), "is_gpu_work": code.has(CauseFlags::GPU_WORK), "page": code.cause().page });
    super::templates::render("causes.md", &json!({ "causes": codes.iter().map(page).collect::<Vec<_>>() }), &[])
}
