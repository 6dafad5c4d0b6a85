//! The files of a job: folders, archives, scrubbed copies, and files of another run.

use crate::built::MS;
use crate::built_job::*;
use crate::support::*;

fn late_third(ranks: usize) -> Job {
    Job::new(ranks, |rank, _| rank.layers(if rank.number == 2 { 6 * MS } else { 4 * MS }).reduce())
}

/// Writes a job into a folder of that name.
fn in_folder(desk: &Desk, job: &Job, folder: &str) {
    std::fs::create_dir(desk.path(folder)).unwrap();
    for file in job.kineto(desk) {
        std::fs::rename(desk.path(&file), desk.path(folder).join(&file)).unwrap();
    }
}

fn untar(desk: &Desk, archive: &str) {
    assert!(desk.program("tar").args(["xf", archive]).status().unwrap().success());
}

#[test]
fn a_folder_and_a_tar_archive_read_as_their_files_do() {
    let desk = Desk::new();
    let job = late_third(4);
    let expected = analyze(&desk, &job.kineto(&desk));
    in_folder(&desk, &job, "job");
    desk.write("job/README.md", "The traces of Tuesday's run.\n");
    for (archive, flags) in [("job.tar", "cf"), ("job.tgz", "czf")] {
        assert!(desk.program("tar").args([flags, archive, "job"]).status().unwrap().success());
    }
    for input in ["job", "job.tar", "job.tgz"] {
        let report = desk.analyze(&[input]);
        assert_eq!((&report["findings"], &report["ranks"]), (&expected["findings"], &expected["ranks"]), "{input}");
    }
    assert_eq!(desk.list("../tmp"), [""; 0]);
}

#[test]
fn what_holds_for_every_input_is_said_once() {
    let desk = Desk::new();
    let report = analyze(&desk, &late_third(24).nsys(&desk));
    assert!(items(&report["notes"]).len() <= 2, "{}", report["notes"]);
    assert_says(&report["notes"], &["23 inputs"]);
    assert_eq!(items(&report["platform"]["gpus"]), ["24 × Constructed GPU (compute 8.0, 80 SMs)"]);
    assert_eq!(items(&report["platform"]["inputs"]).len(), 1);
}

#[test]
fn two_runs_of_a_job_are_not_one_and_compare_takes_a_folder_of_each() {
    let desk = Desk::new();
    let mut cured = data_parallel(4, |_, _| {});
    cured.clocks.fill(60_000 * MS);
    in_folder(&desk, &late_third(4), "before");
    in_folder(&desk, &cured, "after");
    let together = desk.analyze(&["after", "before"]);
    assert_says(entry(&together["notes"], "kind", "warning"), &["not one run", "trace-lens compare"]);
    assert_eq!(together["findings"], desk.analyze(&["before"])["findings"]);
    assert_says(desk.ok(&["compare", "before", "after"]), &["Faster by", "slow-rank cured"]);
}

#[test]
fn leaving_out_the_late_ranks_file_cures_nothing() {
    let desk = Desk::new();
    in_folder(&desk, &late_third(4), "all");
    in_folder(&desk, &late_third(4), "some");
    std::fs::remove_file(desk.path("some").join(&desk.list("some")[2])).unwrap();
    let comparison = desk.ok(&["compare", "all", "some"]);
    assert_says(&comparison, &["No change beyond noise", "only 3 of its 4 ranks"]);
    assert!(!comparison.contains("cured"), "{comparison}");
}

#[test]
fn a_rank_that_is_cut_off_is_left_out_and_the_whole_ones_are_kept() {
    let desk = Desk::new();
    untar(&desk, &fixture("ranks/stages_torch.tar.xz"));
    let text = desk.read("rank2.json");
    desk.write("rank2.json", &text[..text.len() / 2]);
    let report = desk.analyze(&["rank2.json", "rank0.json", "rank1.json"]);
    assert_says(&report["headline"], &["wait for rank 1: host code"]);
    assert_says(&report["notes"], &["cut off or damaged: 1 file", "traces of rank 2"]);
}

/// Each of the three is late in a third of the steps.
#[test]
fn two_of_three_ranks_that_are_late_in_turn_show_their_part_of_the_delay() {
    let desk = Desk::new();
    let archive = fixture("ranks/rotating.tar.xz");
    untar(&desk, &archive);
    let all = desk.analyze(&[&archive]);
    let two = desk.analyze(&["rank0.sqlite", "rank1.sqlite"]);
    assert_says(&two["headline"], &["a different one each time: host code"]);
    assert!(!two["findings"][0]["evidence"].to_string().contains("that is over-sync"));
    assert_near(&two["findings"][0]["saving_s"], number(&all["findings"][0]["saving_s"]) * 2.0 / 3.0, 0.15);
}

#[test]
fn scrubbed_copies_keep_ranks_hosts_and_sizes_but_no_names() {
    let desk = Desk::new();
    let mut job = late_third(4);
    job.clocks[1] = 3 * MS;
    for files in [job.nsys(&desk), job.kineto(&desk)] {
        for flags in [&[][..], &["--anonymize"]] {
            let copies: Vec<String> = files.iter().map(|file| format!("clean{}-{file}", flags.len())).collect();
            for (file, copy) in files.iter().zip(&copies) {
                desk.ok(&[&["scrub", file, "--out", copy], flags].concat());
                assert!(!desk.read(copy).contains("canary"));
            }
            let before = analyze(&desk, &files);
            let after = analyze(&desk, &copies);
            assert_eq!((&before["headline"], &before["ranks"]), (&after["headline"], &after["ranks"]));
            let hosts: Vec<f64> = items(&after["ranks"]["rows"]).iter().map(|row| number(&row["host"])).collect();
            assert_eq!(hosts, [1.0, 1.0, 2.0, 2.0]);
        }
    }
}

#[test]
fn no_output_names_a_host_and_the_page_maps_the_late_rank_among_many() {
    let desk = Desk::new();
    in_folder(&desk, &late_third(70), "job");
    desk.ok(&["analyze", "job", "--out", "report"]);
    for name in REPORTS {
        assert!(!desk.read(&format!("report/{name}")).contains("canary"), "{name}");
    }
    let page = desk.read("report/report.html");
    assert_says(&page, &["3 ranks to a row", "<th class=\"slow\">rank 2</th>", "id=\"collectives\""]);
    assert_eq!(page.matches("opacity=\"0.9").count() + page.matches("opacity=\"1.0\"").count(), STEPS);
}

/// Recordings of `programs/ranks.py`, with the fault that each has planted.
#[test]
fn recorded_jobs_name_the_planted_fault() {
    let cases: [(&str, usize, &[&str]); 8] = [
        ("host", 2, &["wait for rank 1: host code"]),
        ("host_torch", 2, &["wait for rank 1: host code", "augment"]),
        ("host_torchrun", 2, &["wait for rank 1: host code"]),
        ("large_torch", 2, &["exposed-communication", "48 all-reduces of 64 MiB"]),
        ("more_work_torch", 2, &["wait for rank 1: more work", "aten::matmul"]),
        ("pairs", 4, &["wait for rank 2: host code"]),
        ("rotating", 3, &["a different one each time: host code"]),
        ("stages_torch", 3, &["wait for rank 1: host code"]),
    ];
    for (name, ranks, words) in cases {
        let report = Desk::new().analyze(&[&fixture(&format!("ranks/{name}.tar.xz"))]);
        assert_says(&report["findings"][0], words);
        assert_eq!((items(&report["ranks"]["rows"]).len(), &report["ranks"]["size"]), (ranks, &ranks.into()), "{name}");
    }
}

/// Each rank of PyTorch has a forward and a backward thread, and all of them must be followed.
#[test]
fn more_ranks_in_step_change_no_saving() {
    const RANKS: usize = 40;
    let desk = Desk::new();
    let archive = fixture("ranks/host.tar.xz");
    untar(&desk, &archive);
    std::fs::create_dir(desk.path("job")).unwrap();
    for rank in 0..RANKS {
        let copy = format!("job/{rank}.sqlite");
        std::fs::copy(desk.path(format!("rank{}.sqlite", usize::from(rank == 17))), desk.path(&copy)).unwrap();
        let changes = format!(
            "UPDATE TARGET_INFO_GPU SET uuid = 'gpu-{rank}-' || id;
             UPDATE META_DATA_CAPTURE SET value = 'RANK={rank}' WHERE value LIKE 'RANK=%';
             UPDATE META_DATA_CAPTURE SET value = 'WORLD_SIZE={RANKS}' WHERE value LIKE 'WORLD_SIZE=%';"
        );
        desk.sql(&copy, &changes);
    }
    let two = desk.analyze(&[&archive]);
    let many = desk.analyze(&["job"]);
    assert_says(&many["headline"], &["wait for rank 17: host code"]);
    assert_near(&many["findings"][0]["saving_s"], number(&two["findings"][0]["saving_s"]), 0.01);
}
