use super::{Edge, EdgeKind, NodeId};
use crate::base::millis;
use crate::timeline::DependencyGraph;
use crate::timeline::built::{NULL_STREAM, trace_of};
use crate::trace::StreamMode;

/// Each edge's kind, and the name of the operation that it leads to. A fence gives those that it stands behind.
fn named(graph: &DependencyGraph, edges: &[Edge]) -> Vec<(EdgeKind, String)> {
    let mut all = Vec::new();
    for edge in edges {
        match graph.links.op_of(edge.node) {
            Some(op) => all.push((edge.kind, graph.trace.short(graph.trace.ops.name[op]))),
            None => all.extend(named(graph, graph.links.after.get(edge.node))),
        }
    }
    all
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
    let trace = trace_of(|run| run.launch(20, "own", millis(2)).launch(21, "other", millis(1)).sync(20));
    assert_eq!(last_call_waits_for(&DependencyGraph::new(&trace)), [(EdgeKind::Stream, "own".into())]);
}

#[test]
fn the_default_stream_and_blocking_streams_wait_for_each_other() {
    let trace = trace_of(|run| {
        run.stream(30, 0, StreamMode::Blocking).launch(30, "before", millis(1)).launch(20, "free", millis(5));
        run.launch(NULL_STREAM, "stray", millis(1)).launch(30, "after", millis(1)).launch(21, "also free", millis(1))
    });
    let graph = DependencyGraph::new(&trace);
    assert_eq!(kernel_waits_for(&graph, "stray"), [(EdgeKind::DefaultStream, "before".into())]);
    assert_eq!(kernel_waits_for(&graph, "after"), [(EdgeKind::DefaultStream, "stray".into())]);
    assert_eq!(kernel_waits_for(&graph, "also free"), []);
}

#[test]
fn an_event_stands_for_the_work_before_its_record_and_no_later() {
    let trace = trace_of(|run| {
        run.launch(20, "recorded", millis(1)).record(1, 20).launch(20, "later", millis(1));
        run.wait_for_event(21, 1).launch(21, "waiting", millis(1)).compute(millis(3)).sync_event(1)
    });
    let graph = DependencyGraph::new(&trace);
    assert_eq!(kernel_waits_for(&graph, "waiting"), [(EdgeKind::Event, "recorded".into())]);
    assert_eq!(last_call_waits_for(&graph), [(EdgeKind::Event, "recorded".into())]);
}

#[test]
fn a_device_sync_waits_for_every_stream_of_one_gpu() {
    let trace = trace_of(|run| {
        run.stream(40, 1, StreamMode::NonBlocking).launch(40, "other GPU", millis(1));
        run.launch(20, "a", millis(2)).launch(21, "b", millis(3)).sync_device()
    });
    assert_eq!(
        last_call_waits_for(&DependencyGraph::new(&trace)),
        [(EdgeKind::Device, "a".into()), (EdgeKind::Device, "b".into())]
    );
}

#[test]
fn a_blocking_copy_waits_for_its_own_work() {
    let trace = trace_of(|run| run.launch(20, "kernel", millis(2)).read_back(20, millis(1)));
    assert_eq!(last_call_waits_for(&DependencyGraph::new(&trace)), [(EdgeKind::OwnWork, "[copy to host]".into())]);
}

#[test]
fn one_graph_launch_owns_all_its_nodes() {
    let trace = trace_of(|run| run.graph_nodes(20, 5, millis(1)).sync(20));
    let graph = DependencyGraph::new(&trace);
    assert_eq!(graph.host.ops_of(graph.host.by_start[0]).len(), 5);
    assert_eq!(graph.self_time(graph.host.by_start[1]), crate::timeline::built::CALL);
}
