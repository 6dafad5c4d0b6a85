//! The machine, the versions and the clock of an nsys export.

use super::Reader;
use crate::trace::*;
use chrono::NaiveDateTime;

const KEY_VALUE_TABLES: [&str; 4] =
    ["META_DATA_EXPORT", "EXPORT_META_DATA", "META_DATA_CAPTURE", "TARGET_INFO_SYSTEM_ENV"];

/// The columns of a GPU's properties, in today's table and in that of 2020.
#[rustfmt::skip]
const GPU_TABLES: [(&str, [&str; 10]); 2] = [
    ("TARGET_INFO_GPU", ["id", "name", "computeMajor", "computeMinor", "smCount", "maxWarpsPerSm", "maxBlocksPerSm",
        "maxRegistersPerSm", "maxShmemPerSm", "uuid"]),
    ("TARGET_INFO_CUDA_GPU", ["deviceId", "name", "computeCapabilityMajor", "computeCapabilityMinor",
        "numMultiprocessors", "maxWarpsPerMultiprocessor", "maxBlocksPerMultiprocessor",
        "maxRegistersPerMultiprocessor", "maxSharedMemoryPerMultiprocessor", "uuid"]),
];

impl Reader<'_> {
    fn settings(&self) -> Vec<(String, String)> {
        let mut settings = Vec::new();
        for table in KEY_VALUE_TABLES {
            self.db.scan(table, &["name", "value"], |row| settings.push((row.text(0), row.text(1))));
        }
        settings
    }

    /// Learns the host and user names first, so that they stay out of every name read later.
    pub(super) fn secrets(&mut self) {
        for (key, value) in self.settings() {
            let private = ["Hostname", "DEVICE_DISPLAY_NAME", "EXPORT_HOST", "EXPORT_USER", "USER_NAME", "WORKING_DIR"];
            // Everybody's "root" and "Local" give nothing away, and are words that a range may well use.
            if private.iter().any(|name| key.ends_with(name)) && !["root", "Local"].contains(&value.as_str()) {
                self.trace.names.hide(&value);
            }
        }
        self.strings.hide_users(&mut self.trace.names);
    }

    pub(super) fn platform(&mut self) {
        let settings = self.settings();
        let Self { db, strings, trace } = self;
        let platform = &mut trace.platform;
        for (key, value) in settings {
            match key.as_str() {
                "EXPORT_PRODUCT_VERSION" => platform.profiler = version(&value).map(|number| format!("nsys {number}")),
                "NvDriverVersion" if value != "0" => platform.driver = version(&value),
                "CudaDriverVersion" => platform.cuda = value.parse().ok().and_then(cuda_version),
                "CAPTURE_EVENT_TYPE" if value == "OSRuntime" => trace.captured.os_calls = db.count("OSRT_API") > 0,
                _ if key.ends_with(":COMMAND") => {
                    platform.software.extend(Software::named_in(value.rsplit('/').next().unwrap_or_default()));
                }
                _ => {}
            }
        }
        db.scan("ThreadNames", &["nameId"], |row| {
            platform.software.extend(Software::named_in(strings.text(row.int(0))))
        });
        for (table, columns) in GPU_TABLES.iter().filter(|(table, columns)| db.has_column(table, columns[0])) {
            db.scan(table, columns, |row| {
                let uuid = row.text(9);
                let identity =
                    if uuid.chars().any(|c| c.is_ascii_alphanumeric() && c != '0') { uuid } else { String::new() };
                let gpu =
                    Gpu { name: words::cut(&printable(&row.text(1)), 60), identity, ..super::cupti::gpu_figures(row) };
                platform.gpus.insert(row.id(0), gpu);
            });
        }
    }

    /// Ties the capture to outside clocks, and returns the longest that one of its events can be.
    pub(super) fn clock(&mut self) -> Nanos {
        let clock = &mut self.trace.clock;
        self.db.scan(
            "TARGET_INFO_SESSION_START_TIME",
            &["utcEpochNs", "systemClockNs", "utcTime", "localTime"],
            |row| {
                let parse = |column| NaiveDateTime::parse_from_str(&row.text(column), "%Y-%m-%dT%H:%M:%S").ok();
                let zone = parse(3).zip(parse(2)).and_then(|(local, utc)| (local - utc).num_nanoseconds());
                let epoch = row.get(0).filter(|epoch| *epoch > 0);
                *clock = Clock {
                    epoch,
                    monotonic: row.get(1),
                    local: epoch.zip(zone).and_then(|(at, zone)| at.checked_add(zone)),
                };
            },
        );
        let mut capture = 0;
        self.db.scan("ANALYSIS_DETAILS", &["duration"], |row| capture = capture.max(row.int(0)));
        // The stated length leaves out the profiler's own start, so an event may honestly exceed it a little.
        if (1..DAY).contains(&capture) { 2 * capture + 60 * SECOND } else { DAY }
    }
}
