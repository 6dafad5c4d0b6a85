use super::{Edge, EdgeKind, NodeId};
use crate::base::nanos;
use crate::timeline::DependencyGraph;
use crate::timeline::built::{BEFORE_CALL, MS, Mode, SYNC, trace_of};

/// Each edge's kind, and the name of the operation that it leads to. A fence gives those that it stands behind.
fn named(graph: &DependencyGraph, edges: &[Edge]) -> Vec<(EdgeKind, String)> {
    let mut names = Vec::new();
    for edge in edges {
        match graph.links.op_of(edge.node) {
            Some(op) => names.push((edge.kind, graph.trace.short(graph.trace.ops.name[op]))),
            None => names.extend(named(graph, graph.links.after.get(edge.node))),
        }
    }
    names
}

/// What the last call of a run waits for.
fn last_call_waits_for(graph: &DependencyGraph) -> Vec<(EdgeKind, String)> {
    named(graph, graph.links.waits.get(*graph.host.by_start.last().unwrap()))
}

fn kernel_waits_for(graph: &DependencyGraph, name: &str) -> Vec<(EdgeKind, String)> {
    let op = graph.trace.ops.name.position(|other| graph.trace.recorded(*other) == name).unwrap();
    named(graph, graph.links.after.get(NodeId::from(op)))
}

#[test]
fn a_stream_sync_waits_for_its_own_stream_alone() {
    let trace = trace_of(|run| run.launch(20, "own", 2 * MS).launch(21, "other", MS).sync(20));
    assert_eq!(last_call_waits_for(&DependencyGraph::new(&trace)), [(EdgeKind::Stream, "own".into())]);
}

#[test]
fn the_default_stream_and_blocking_streams_wait_for_each_other() {
    let trace = trace_of(|run| {
        run.stream(7, 0, Mode::Null).stream(30, 0, Mode::Blocking);
        run.launch(30, "before", MS).launch(20, "free", 5 * MS);
        run.launch(7, "stray", MS).launch(30, "after", MS).launch(21, "also free", MS)
    });
    let graph = DependencyGraph::new(&trace);
    assert_eq!(kernel_waits_for(&graph, "stray"), [(EdgeKind::DefaultStream, "before".into())]);
    assert_eq!(kernel_waits_for(&graph, "after"), [(EdgeKind::DefaultStream, "stray".into())]);
    assert_eq!(kernel_waits_for(&graph, "also free"), []);
}

#[test]
fn an_event_stands_for_the_work_before_its_record_and_no_later() {
    let trace = trace_of(|run| {
        run.launch(20, "recorded", MS).record(1, 20).launch(20, "later", MS);
        run.wait_for_event(21, 1).launch(21, "waiting", MS).compute(3 * MS).sync_event(1)
    });
    let graph = DependencyGraph::new(&trace);
    assert_eq!(kernel_waits_for(&graph, "waiting"), [(EdgeKind::Event, "recorded".into())]);
    assert_eq!(last_call_waits_for(&graph), [(EdgeKind::Event, "recorded".into())]);
}

#[test]
fn a_device_sync_waits_for_every_stream_of_one_gpu() {
    let trace = trace_of(|run| {
        run.stream(40, 1, Mode::NonBlocking).launch(40, "other GPU", MS);
        run.launch(20, "a", 2 * MS).launch(21, "b", 3 * MS).sync_device()
    });
    assert_eq!(
        last_call_waits_for(&DependencyGraph::new(&trace)),
        [(EdgeKind::Device, "a".into()), (EdgeKind::Device, "b".into())]
    );
}

#[test]
fn a_blocking_copy_waits_for_its_own_work() {
    let trace = trace_of(|run| run.launch(20, "kernel", 2 * MS).download(20, 4, MS, true));
    assert_eq!(last_call_waits_for(&DependencyGraph::new(&trace)), [(EdgeKind::OwnWork, "[copy to host]".into())]);
}

#[test]
fn one_graph_launch_owns_all_its_nodes() {
    let trace = trace_of(|run| run.graph_nodes(20, 5, MS).sync(20));
    let graph = DependencyGraph::new(&trace);
    assert_eq!(graph.host.ops_of(graph.host.by_start[0]).len(), 5);
    assert_eq!(graph.self_time(graph.host.by_start[1]), nanos(BEFORE_CALL + SYNC));
}
