//! Writes files whole or not at all, and never over an input.

use crate::profilers::cleanup::{Scratch, uninterrupted};
pub use crate::profilers::tell;
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

/// Prints to standard output. A reader that has gone away is no error.
pub fn print(text: &str) -> Result<()> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write to standard output"),
        _ => Ok(()),
    }
}

/// Files that are written beside their places first, and take them together.
pub struct Staged {
    folder: PathBuf,
    scratch: Scratch,
    names: Vec<PathBuf>,
    inputs: Vec<PathBuf>,
}

fn trouble(path: &Path) -> String {
    format!("cannot write {} (choose another place with --out)", path.display())
}

impl Staged {
    pub fn new(folder: &Path, inputs: &[PathBuf]) -> Result<Self> {
        let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
        // A folder that is not there yet is made only once there is something to put in it.
        let existing = folder
            .ancestors()
            .map(|path| if path.as_os_str().is_empty() { Path::new(".") } else { path })
            .find(|path| path.exists());
        let scratch = Scratch::inside(existing.unwrap_or(folder)).with_context(|| trouble(folder))?;
        Ok(Self {
            folder: folder.to_owned(),
            scratch,
            names: Vec::new(),
            inputs: inputs.iter().filter_map(|input| input.canonicalize().ok()).collect(),
        })
    }

    /// For the one file `path`. Returns its name too.
    pub fn for_file<'p>(path: &'p Path, inputs: &[PathBuf]) -> Result<(Self, &'p Path)> {
        let name = path.file_name().with_context(|| format!("--out {} names no file", path.display()))?;
        Ok((Self::new(path.parent().unwrap_or(path), inputs)?, Path::new(name)))
    }

    /// Where to write the file that is to be called `name`.
    pub fn place(&mut self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let target = self.folder.join(&name);
        ensure!(!target.is_dir(), "{}: it is a folder", trouble(&target));
        ensure!(
            !target.canonicalize().is_ok_and(|path| self.inputs.contains(&path)),
            "{}: it is an input",
            trouble(&target)
        );
        ensure!(!target.exists() || target.is_file(), "{}: it is no ordinary file", trouble(&target));
        self.names.push(name.as_ref().to_owned());
        Ok(self.scratch.file(name))
    }

    pub fn write(
        &mut self,
        name: impl AsRef<Path>,
        fill: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
    ) -> Result<()> {
        let (target, place) = (self.folder.join(&name), self.place(name)?);
        let write = || {
            let mut file = BufWriter::new(File::create(place)?);
            fill(&mut file)?;
            anyhow::Ok(file.flush()?)
        };
        write().with_context(|| trouble(&target))
    }

    pub fn add(&mut self, name: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.write(name, |file| Ok(file.write_all(bytes.as_ref())?))
    }

    pub fn commit(self) -> Result<()> {
        let moved = uninterrupted(|| {
            std::fs::create_dir_all(&self.folder)?;
            self.names.iter().try_for_each(|name| std::fs::rename(self.scratch.file(name), self.folder.join(name)))
        });
        moved.with_context(|| trouble(&self.folder))
    }
}

// The flags that `analyze` and `compare` share. A doc comment here would replace their own in `--help`.
#[derive(clap::Args, Default)]
pub struct Formats {
    /// Print report.json and nothing else; write files only with --out
    #[arg(long)]
    pub json: bool,
    /// Also write the picture as timeline.svg
    #[arg(long)]
    pub svg: bool,
}

/// The four files of a report, and the picture as SVG if that is wanted.
pub struct Files {
    pub html: String,
    pub png: Vec<u8>,
    pub svg: Option<String>,
    pub post: String,
    pub json: String,
}

impl Files {
    /// Returns the line that tells the user where they are.
    pub fn write(&self, folder: &Path, inputs: &[PathBuf]) -> Result<String> {
        let mut staged = Staged::new(folder, inputs)?;
        staged.add("report.html", &self.html)?;
        staged.add("timeline.png", &self.png)?;
        staged.add("post.md", &self.post)?;
        staged.add("report.json", &self.json)?;
        if let Some(svg) = &self.svg {
            staged.add("timeline.svg", svg)?;
        }
        staged.commit()?;
        Ok(format!("Wrote report.html, timeline.png, post.md and report.json to {}", shown(folder)))
    }
}

/// A folder as it may appear in a pasted terminal: with no home path.
pub fn shown(folder: &Path) -> String {
    let here = std::env::current_dir().ok().and_then(|here| Some(folder.strip_prefix(here).ok()?.to_owned()));
    crate::trace::Names::default().clean(
        &here
            .filter(|path| !path.as_os_str().is_empty())
            .unwrap_or_else(|| folder.to_owned())
            .join("")
            .to_string_lossy(),
    )
}
