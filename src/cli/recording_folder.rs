//! The folder that `record` fills. All that goes into it is safe to attach.

use super::earlier_recording::{self, TRACE_FILES};
use super::output::{REPORT_FILES, Staged, dated_private_folder};
use crate::base::cleanup::uninterrupted;
use crate::record::{Recording, private_names, quoted, tell};
use crate::scrub::{self, Settings};
use anyhow::{Context, Result, ensure};
use std::fs::{File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const OWNER_ONLY_FILE: u32 = 0o600;

pub struct RecordingFolder<'a> {
    path: &'a Path,
    /// Where the user wants the profiler's own files.
    raw: Option<&'a Path>,
}

impl<'a> RecordingFolder<'a> {
    /// Fails before the program runs, if its recording could not be kept.
    pub fn new(path: &'a Path, raw: Option<&'a Path>) -> Result<Self> {
        let staged = Staged::new(path, &[])?;
        for name in TRACE_FILES.iter().chain(&REPORT_FILES) {
            staged.check(Path::new(name))?;
        }
        if let Some(raw) = raw {
            ensure!(
                !resolved(raw)?.starts_with(resolved(path)?),
                "--keep-raw {}: that is inside the folder that people attach. Name a folder outside {}",
                raw.display(),
                path.display()
            );
            Staged::new(raw, &[]).with_context(|| format!("--keep-raw {}", raw.display()))?;
        }
        Ok(Self { path, raw })
    }

    /// The folders that may hold an earlier recording, the latest first.
    pub fn with_earlier_recordings(&self) -> Vec<PathBuf> {
        [Some(self.path.to_owned()), self.beside(".old"), Some(self.path.join(".old"))].into_iter().flatten().collect()
    }

    /// Saves a recording's safe copies, and its raw files if they are wanted or have no safe copy. Returns the files to
    /// analyze.
    pub fn save(&self, recording: &Recording) -> Result<Vec<PathBuf>> {
        let files = self.save_safe_copies(recording);
        let has_safe_copy = files.is_ok() && !recording.databases.is_empty();
        // What has no safe copy would be lost, and the program may have run for hours.
        if !recording.raw_files().is_empty() && (self.raw.is_some() || !has_safe_copy) {
            let folder = self.save_raw(recording)?;
            let why = if has_safe_copy { "" } else { "No safe copy of the trace could be made. " };
            tell(&format!(
                "{why}The raw trace is in {}, for you alone: it holds your host name, arguments and environment.",
                quoted(&folder.to_string_lossy())
            ));
        }
        files
    }

    fn save_safe_copies(&self, recording: &Recording) -> Result<Vec<PathBuf>> {
        if let Some(problem) = &recording.problem {
            ensure!(!recording.safe_files.is_empty(), "{problem}");
            tell(&format!("trace-lens: {problem}\nWhat was sampled beside it is analyzed alone."));
        }
        let mut staged = Staged::new(self.path, &[])?;
        let mut files = Vec::new();
        let names = private_names();
        let settings = Settings { anonymize: false, also_hidden: Some(&names), exit_status: recording.failure() };
        for database in &recording.databases {
            let name = database.file_name().unwrap_or_default();
            scrub::scrub(database, &staged.place(name)?, &settings).context("the profiler's trace")?;
            files.push(self.path.join(name));
        }
        for file in &recording.safe_files {
            let name = file.file_name().unwrap_or_default();
            staged.write(name, |copy| Ok(std::io::copy(&mut File::open(file)?, copy).map(drop)?))?;
            files.push(self.path.join(name));
        }
        earlier_recording::move_aside(self.path, self.beside(".old"), &files)?;
        staged.commit()?;
        Ok(files)
    }

    /// The path of the folder with `ending` added to its name, unless the folder is on another disk than its parent.
    fn beside(&self, ending: &str) -> Option<PathBuf> {
        let mut name = self.path.file_name()?.to_owned();
        name.push(ending);
        let disk = |folder: &Path| Some(std::path::absolute(folder).ok()?.metadata().ok()?.dev());
        let parent = std::path::absolute(self.path).ok()?.parent()?.to_owned();
        let is_on_another_disk = self.path.exists() && disk(self.path) != disk(&parent);
        if is_on_another_disk { None } else { Some(self.path.with_file_name(name)) }
    }

    fn save_raw(&self, recording: &Recording) -> Result<PathBuf> {
        let parent = self.raw.map(Path::to_owned).or_else(|| self.beside(".raw")).unwrap_or_else(std::env::temp_dir);
        let save = || {
            let folder = dated_private_folder(&parent)?;
            for file in recording.raw_files() {
                std::fs::set_permissions(file, Permissions::from_mode(OWNER_ONLY_FILE))?;
                std::fs::copy(file, folder.join(file.file_name().unwrap_or_default()))?;
            }
            std::io::Result::Ok(folder)
        };
        uninterrupted(save).with_context(|| format!("cannot write the raw trace to {}", parent.display()))
    }
}

/// The absolute path with no links, of a folder that may not exist yet.
fn resolved(path: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let existing = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(&path);
    Ok(existing.canonicalize()?.join(path.strip_prefix(existing)?))
}
