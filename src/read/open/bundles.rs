//! Inputs that hold many files: a folder, a tar archive or a zip archive.

use super::{Content, NoRoom, Opened, head_of_file, too_large};
use crate::base::cleanup::Scratch;
use crate::base::words::{self, printable};
use crate::read::options::LARGEST_UNPACKED;
use crate::read::{head_of_json, kineto};
use crate::record::tell;
use anyhow::{Context, Error, Result, bail, ensure};
use rayon::prelude::*;
use std::fs::File;
use std::io;
use std::io::BufReader;
use std::path::{Path, PathBuf};

/// Room for a report, an export and a log from each of a thousand ranks.
const MAX_FILES: usize = 4096;
/// As in `traces/step_10/node_3/rank_25.json`.
const DEEPEST_FOLDER: usize = 3;

/// So many of the files that are left out are named on standard error.
const MAX_NAMED: usize = 5;

/// A file of a folder or a tar archive.
struct BundledFile {
    /// What the user knows it by.
    name: PathBuf,
    file: PathBuf,
}

fn too_many() -> String {
    format!("holds more than {} files. Name the traces inside it", words::number(MAX_FILES))
}

pub fn is_tar(head: &[u8]) -> bool {
    head.get(257..262) == Some(b"ustar")
}

/// Adds the files under a folder, by name. Links to folders are not followed.
fn list(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    let mut entries = folder.read_dir().context("cannot be listed")?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.file_name());
    for entry in entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
        if entry.file_type()?.is_dir() && depth < DEEPEST_FOLDER {
            list(&entry.path(), depth + 1, files)?;
        } else if entry.path().is_file() {
            files.push(entry.path());
        }
        ensure!(files.len() <= MAX_FILES, "is a folder that {}", too_many());
    }
    Ok(())
}

impl Content {
    pub fn is_profile(&self) -> bool {
        match self {
            Self::Database(_) => true,
            Self::Text(file) => head_of_json(file).is_ok_and(|head| kineto::recognises(&head)),
        }
    }
}

impl Opened {
    pub(super) fn add_folder(&mut self, folder: &Path) -> Result<()> {
        let mut files = Vec::new();
        list(folder, 0, &mut files)?;
        let members: Vec<BundledFile> =
            files.into_iter().map(|file| BundledFile { name: file.clone(), file }).collect();
        let refusal = self.add_each(&members, None)?;
        if self.keep_profiles() {
            return Ok(());
        }
        match refusal {
            Some(refusal) => Err(refusal.context("is a folder with a report that")),
            None => bail!("is a folder with no trace of nsys, nvprof or PyTorch's profiler. Name the file to analyze"),
        }
    }

    pub(super) fn add_tar(&mut self, file: BufReader<File>, named: &Path) -> Result<()> {
        ensure!(!self.is_bundled, "is an archive inside an archive or a folder. Unpack it first");
        let scratch = Scratch::new().context(NoRoom)?;
        let mut archive = tar::Archive::new(file);
        let mut files = Vec::new();
        for entry in archive.entries()? {
            let Ok(mut entry) = entry else {
                self.warnings.push("The tar archive is cut off or damaged; what came before was read.".into());
                self.has_lost_files = true;
                break;
            };
            if entry.header().entry_type().is_file() {
                ensure!(files.len() < MAX_FILES, too_many());
                // The entry's own path is never used, so nothing lands outside the scratch folder.
                let file = scratch.file(files.len().to_string());
                File::create(&file).and_then(|mut copy| io::copy(&mut entry, &mut copy)).context(NoRoom)?;
                files.push(BundledFile { name: entry.path().unwrap_or_default().into_owned(), file });
            }
        }
        self.scratches.push(scratch);
        let refusal = self.add_each(&files, Some(named))?;
        if self.keep_profiles() || !self.contents.is_empty() {
            return Ok(());
        }
        Err(refusal.unwrap_or_else(|| Error::msg("is a tar archive with no trace in it")))
    }

    /// Opens files on all cores. One that cannot be opened is left out with a warning, and why a report of nsys could
    /// not be exported is returned. `named` is what the user calls them, if not their paths.
    fn add_each(&mut self, members: &[BundledFile], named: Option<&Path>) -> Result<Option<Error>> {
        let open = |BundledFile { file, .. }: &BundledFile| {
            let mut one = Opened { is_bundled: true, ..Opened::default() };
            one.add_file(file, named.unwrap_or(file), 0).map(|()| one)
        };
        let mut refusal = None;
        let mut unread = 0;
        let mut unusable = Vec::new();
        for (member, opened) in members.iter().zip(members.par_iter().map(open).collect::<Vec<Result<Opened>>>()) {
            match opened {
                Ok(one) => {
                    self.contents.extend(one.contents);
                    for warning in one.warnings {
                        self.warn(warning);
                    }
                    self.scratches.extend(one.scratches);
                }
                Err(error) if error.is::<NoRoom>() => return Err(error),
                Err(error) if is_nsys_report(&member.file) => (refusal, unread) = (Some(error), unread + 1),
                Err(_) if is_picture_or_page(&member.file) => {}
                Err(error) => unusable.push(format!("{}: {error:#}", member.name.display())),
            }
        }
        if unread > 0 {
            let reports = words::count(unread, "nsys report");
            self.remarks.push(format!("No nsys here could read {reports}. That loses nothing if each has its export."));
        }
        if !unusable.is_empty() && !self.contents.is_empty() {
            self.has_lost_files = true;
            // A report gives no names from inside a folder, which may be private.
            for line in unusable.iter().take(MAX_NAMED) {
                tell(&format!("Left out {}", printable(line)));
            }
            self.warn(format!(
                "Left out of the archive or folder, as empty, damaged or in no known format: {}. If a rank's trace is \
                 among them, the rank at fault may be missing.",
                words::count(unusable.len(), "file")
            ));
        }
        Ok(refusal)
    }

    /// Beside the profiles of a job lie its logs, which are no input. False if there is no profile.
    fn keep_profiles(&mut self) -> bool {
        if !self.contents.iter().any(Content::is_profile) {
            return false;
        }
        self.texts_passed_over = self.contents.extract_if(.., |content| !content.is_profile()).count();
        if self.texts_passed_over > 0 {
            self.remarks.push(format!(
                "Only the profiles were read, not the {} beside them. To join a log or timestamps, name that file too.",
                words::count(self.texts_passed_over, "other file")
            ));
        }
        true
    }

    pub(super) fn add_zip(&mut self, file: BufReader<File>, named: &Path, depth: usize) -> Result<()> {
        let mut archive = zip::ZipArchive::new(file).context("is a damaged zip archive. Pack it again")?;
        ensure!(archive.len() <= MAX_FILES, too_many());
        let total = archive.decompressed_size().unwrap_or(0);
        ensure!(total <= u128::from(LARGEST_UNPACKED), too_large(LARGEST_UNPACKED));
        let before = self.contents.len();
        let mut refusal = None;
        for index in 0..archive.len() {
            let mut entry =
                archive.by_index(index).context("has an entry that cannot be unpacked. Unpack it yourself")?;
            // SQLite finds a database's side files by their names.
            let name = entry.name_raw();
            if name.ends_with(b"-wal") && entry.size() > 0 {
                self.note_log();
            } else if !entry.is_dir()
                && !name.starts_with(b"__MACOSX")
                && !name.ends_with(b"-wal")
                && !name.ends_with(b"-shm")
            {
                match self.add_stream(&mut entry, named, depth) {
                    Err(error) if error.is::<NoRoom>() => return Err(error),
                    outcome => refusal = outcome.err().or(refusal),
                }
            }
        }
        match refusal {
            Some(refusal) if self.contents.len() == before => return Err(refusal),
            Some(_) => {
                self.has_lost_files = true;
                self.warnings.push("The zip archive also holds files that cannot be read; they were left out.".into())
            }
            None => ensure!(self.contents.len() > before, "is an empty zip archive"),
        }
        Ok(())
    }
}

fn begins_with(file: &Path, beginnings: &[&[u8]]) -> bool {
    let head = head_of_file(file);
    beginnings.iter().any(|beginning| head.starts_with(beginning))
}

fn is_nsys_report(file: &Path) -> bool {
    begins_with(file, &[super::NSYS_REPORT])
}

/// As a report of trace-lens has them. They are no trace that was damaged.
fn is_picture_or_page(file: &Path) -> bool {
    begins_with(file, &[b"\x89PNG", b"<!doctype html", b"<!DOCTYPE html"])
}
