//! The data behind the page's timeline. `tests/browser` has what the page does with it.

use crate::built::MS;
use crate::built_job::data_parallel;
use crate::programs::*;
use crate::support::*;
use serde_json::Value;

fn timeline(desk: &Desk, args: &[&str]) -> Value {
    desk.ok(&[&["analyze", "--out", "out"], args].concat());
    let page = desk.read("out/report.html");
    let data = page.split_once("id=\"data\">").unwrap().1.split_once("</script>").unwrap().0;
    serde_json::from_str::<Value>(data).unwrap()[0].take()
}

/// When a view's last kernel ends, in seconds.
fn last_kernel(timeline: &Value, view: &str) -> f64 {
    let mut last = 0.0f64;
    for lane in items(&timeline[view]["blocks"]) {
        let mut start = 0.0;
        for block in items(lane).chunks(8) {
            start += number(&block[0]);
            let class = &timeline["classes"][number(&block[2]) as usize % 32][0];
            if class == "kernel" || class == "kernel to speed up" {
                last = last.max(start + number(&block[1]));
            }
        }
    }
    last / 1e9
}

fn plans_saving(desk: &Desk) -> Value {
    let report: Value = serde_json::from_str(&desk.read("out/report.json")).unwrap();
    items(&report["plan"]).iter().map(|step| number(&step["saving_s"])).sum::<f64>().into()
}

#[test]
fn the_prediction_is_shorter_by_the_plans_saving() {
    let desk = Desk::new();
    let constructed = preprocessing(5 * MS).nsys(&desk, "run").to_owned();
    for input in [constructed, recording("jit_eager"), recording("app_mutex")] {
        let timeline = timeline(&desk, &[&input]);
        let saving = &plans_saving(&desk);
        let [recorded, predicted] = [&timeline["recorded"], &timeline["predicted"]];
        assert_near(saving, (number(&recorded["end"]) - number(&predicted["end"])) / 1e9, 0.01);
        assert_near(saving, last_kernel(&timeline, "recorded") - last_kernel(&timeline, "predicted"), 0.01);
    }
}

#[test]
fn a_start_up_cost_in_several_calls_is_cut_from_each() {
    let desk = Desk::new();
    let run = serve(|run, request| match request {
        0 => run.call("cudaMalloc", 2000 * MS).compute(MS).call("cudaStreamCreateWithFlags", 3000 * MS),
        _ => run,
    });
    let timeline = timeline(&desk, &[run.nsys(&desk, "run")]);
    let saved = last_kernel(&timeline, "recorded") - last_kernel(&timeline, "predicted");
    assert_near(&plans_saving(&desk), saved, 1e-3);
}

#[test]
fn a_blocked_event_names_who_blocked_it() {
    let desk = Desk::new();
    let job = data_parallel(3, |rank, _| {
        let length = if rank.number == 1 { 20 * MS } else { 0 };
        rank.compute(length);
    });
    let ranks = ["0.json", "1.json", "2.json"];
    for (rank, name) in ranks.into_iter().enumerate() {
        desk.write(name, job.kineto_of(rank));
    }
    assert_says(&timeline(&desk, &ranks)["details"], &["on rank 1: stream", "which joined last"]);
    let blocked = timeline(&desk, &[beside_a_blocker(true).nsys(&desk, "run")]);
    assert_says(&blocked["details"], &["thread 502, in cudaHostAlloc: it held the driver's lock"]);
}

#[test]
fn a_week_of_tegrastats_makes_a_small_page_with_its_heat_marked() {
    let line = |mhz: u32, celsius: u32| {
        format!("RAM 3000/7600MB (lfb 4x4MB) CPU [20%@1510] GR3D_FREQ 99%@[{mhz}] tj@{celsius}C\n")
    };
    let desk = Desk::new();
    let log = [line(1020, 70).repeat(20_000), line(510, 98).repeat(320), line(1020, 70).repeat(20_000)].concat();
    let timeline = timeline(&desk, &[desk.write("log", log), "--interval", "15s", "--svg"]);
    let marked = items(&timeline["evidence"][0]["marks"]).iter();
    let lanes: Vec<&Value> = marked.map(|mark| &timeline["lanes"][number(&mark[0]) as usize]["label"]).collect();
    assert_eq!(lanes, ["GPU clock", "hottest sensor"]);
    assert!(desk.read("out/report.html").len() < 1_500_000);
    assert_says(desk.read("out/timeline.svg"), &["100 h", "about 98 °C"]);
}

#[test]
fn commands_are_code_in_the_page_and_in_the_post() {
    let desk = Desk::new();
    desk.ok(&["analyze", &fixture("text/tegrastats_orin_hot.txt"), "--out", "out"]);
    assert_says(desk.read("out/report.html"), &["<code>sudo jetson_clocks --fan</code>"]);
    assert_says(desk.read("out/post.md"), &[" `sudo jetson_clocks --fan` "]);
}
