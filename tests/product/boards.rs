//! tegrastats logs built so that the board's state is known, and advice that each board can follow.

use crate::support::*;
use serde_json::Value;

/// A line of an Orin's log. With no root it has no clocks.
fn orin(mhz: Option<u32>, celsius: u32) -> String {
    let clock = mhz.map(|mhz| format!("@[{mhz}]")).unwrap_or_default();
    format!(
        "RAM 3000/7600MB (lfb 4x4MB) CPU [20%@1510,10%@1510] GR3D_FREQ 99%{clock} gpu@{celsius}C tj@{celsius}C \
         VDD_IN 12000mW/11000mW\n"
    )
}

fn read(text: &str, flags: &[&str]) -> Value {
    let desk = Desk::new();
    desk.analyze(&[&[desk.write("log", text)], flags].concat())
}

#[test]
fn thors_lines_give_heat_and_power_and_say_where_its_load_is() {
    let line = "RAM 9000/125000MB (lfb 9x4MB) CPU [3%@972,5%@972] EMC_FREQ 1%@2750 GR3D_FREQ @[1575,1575,1575] \
                cpu@48.5C/47C soc012@51.25C/50C VDD_GPU 9000mW/8000mW/9500mW VIN 30000mW/28000mW/31000mW\n";
    let report = read(&line.repeat(4), &[]);
    let board = &report["board"];
    assert_eq!((&board["celsius_max"], &board["watts_mean"]), (&51.25.into(), &30.0.into()));
    assert_says(&report["summary"], &["nvidia-smi"]);
    assert!(!report["notes"].to_string().contains("not understood"));
}

#[test]
fn a_field_that_is_not_understood_is_counted() {
    let report = read(&orin(Some(1020), 50).replace("gpu@", "NEWENGINE 7|8 gpu@").repeat(3), &[]);
    assert_says(&report["notes"], &["fields that were not understood: 3"]);
}

#[test]
fn lines_that_a_post_wrapped_or_ran_together_read_the_same() {
    let log = [orin(Some(1020), 50), orin(Some(1020), 60).replace("99%", "10%")].concat();
    for posted in [log.replace('\n', " "), log.replace(" GR3D", "\nGR3D").replace("VDD_IN ", "VDD_IN\n")] {
        assert_eq!(read(&posted, &[])["board"], read(&log, &[])["board"], "{posted}");
    }
}

#[test]
fn a_log_without_clocks_has_not_checked_them() {
    let report = read(&orin(None, 50).repeat(5), &[]);
    assert_says(&report["notes"], &["low-clocks was not checked", "sudo tegrastats"]);
}

#[test]
fn two_hours_of_throttling_in_a_day_are_found() {
    let cool = orin(Some(1020), 70);
    let hot = orin(Some(510), 98);
    let report = read(&[cool.repeat(600), hot.repeat(120), cool.repeat(720)].concat(), &["--interval", "60s"]);
    assert_eq!(codes(&report), ["low-clocks"]);
    assert_says(&report["findings"][0], &["Heat", "In 120 of 1,440 samples", "510 MHz"]);
}

#[test]
fn heat_alone_is_a_note() {
    let report = read(&orin(Some(1020), 97).repeat(5), &[]);
    assert_eq!(codes(&report), [""; 0]);
    assert_says(&report["notes"], &["97 °C"]);
}

#[test]
fn no_power_mode_is_advised_by_its_number() {
    let report = read(&orin(Some(306), 50).repeat(5), &[]);
    assert_says(&report["findings"][0]["advice"], &["nvpmodel.conf", "nvpmodel -m ID"]);
    assert!(!Desk::new().ok(&["explain", "--markdown"]).contains("nvpmodel -m 0"));
}

#[test]
fn a_nano_is_offered_nothing_that_its_cuda_lacks() {
    let desk = Desk::new();
    let [summary, board] = ["nvprof_summary.txt", "tegrastats_nano.txt"].map(|name| fixture(&format!("text/{name}")));
    for inputs in [vec![&*summary], vec![&*summary, &*board]] {
        let said = desk.analyze(&inputs).to_string();
        for newer in ["CUDA_DISABLE_PTX_JIT", "cudaMallocAsync", "CUDA_MODULE_LOADING", "python-gil", "-arch=native"] {
            assert!(!said.contains(newer), "{newer} for {inputs:?}");
        }
        assert_says(said, &["ComputeCache", "nvprof -o run.nvvp"]);
    }
}

#[test]
fn a_clock_that_jumps_from_1970_is_closed_up_with_a_warning() {
    let stamped =
        |day: &str| (0..30).map(|second| format!("{day} 10:00:{second:02} {}", orin(Some(1020), 50))).collect();
    let log: [String; 2] = [stamped("01-01-1970"), stamped("03-14-2025")];
    let report = read(&log.concat(), &[]);
    assert_near(&report["run"]["length_s"], 59.0, 0.0);
    assert_says(entry(&report["notes"], "kind", "warning"), &["jumps from 1970-01-01 10:00 to 2025-03-14"]);
}

#[test]
fn a_range_takes_minutes_and_hours() {
    let log = [orin(Some(1020), 70).repeat(600), orin(Some(510), 98).repeat(120)].concat();
    let of = |range: &str| read(&log, &["--interval", "60s", "--range", range])["board"].clone();
    assert_eq!(of("..590min")["celsius_max"], 70.0);
    for range in ["10h..11h30m", "600m..690min", "10:00:00..11:30:00", "10 hours..11.5h"] {
        assert_eq!(of(range), of("36000s..41400s"), "{range}");
    }
}
