//! Where `export` and `scrub` put their one file: standard output, or a path that holds no other trace.

use super::output::{Staged, is_standard_output, write_to_stdout};
use crate::read::open::{Content, may_hold_a_trace, open};
use anyhow::{Context, Result, ensure};
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Replacing {
    /// Write FILE even if it now holds another trace
    #[arg(long)]
    force: bool,
}

pub enum Destination {
    StandardOutput,
    File { staged: Staged, name: PathBuf },
}

impl Destination {
    /// Fails if `path` must not be replaced. `is_earlier_output` recognises what this command wrote earlier, which may
    /// always be.
    pub fn new(
        path: &Path,
        inputs: &[PathBuf],
        replacing: &Replacing,
        is_earlier_output: fn(&Content) -> bool,
    ) -> Result<Self> {
        if is_standard_output(path) {
            return Ok(Self::StandardOutput);
        }
        let name = PathBuf::from(path.file_name().with_context(|| format!("--out {} names no file", path.display()))?);
        let staged = Staged::new(path.parent().unwrap_or(path), inputs)?;
        staged.check(&name)?;
        ensure!(
            replacing.force || !holds_another_trace(path, is_earlier_output),
            "cannot write {}: it holds a trace, which would be lost. Choose another name with --out, or add --force",
            path.display()
        );
        Ok(Self::File { staged, name })
    }

    /// The file's extension, in lower case.
    pub fn extension(&self) -> Option<String> {
        let Self::File { name, .. } = self else { return None };
        Some(name.extension()?.to_str()?.to_lowercase())
    }

    pub fn write(self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        match self {
            Self::File { mut staged, name } => {
                staged.write(name, |file| fill(file))?;
                staged.commit()
            }
            Self::StandardOutput => write_to_stdout(fill),
        }
    }
}

fn holds_another_trace(path: &Path, is_earlier_output: fn(&Content) -> bool) -> bool {
    if !path.is_file() {
        return false;
    }
    let Ok(opened) = open(path) else { return may_hold_a_trace(path) };
    let is_a_trace = |content: &Content| match content {
        Content::Text(file) if !content.is_profile() => crate::read::read_text(file).is_ok(),
        _ => true,
    };
    opened.contents.iter().any(|content| !is_earlier_output(content) && is_a_trace(content))
}
