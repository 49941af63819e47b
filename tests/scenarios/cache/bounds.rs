//! What one client or one body can take of the instance: its buffers, its JSON reader and its metrics.

use std::fmt::Write;

use http_body_util::BodyExt;
use serde_json::json;

use crate::harness::{Reply, Rig, Setup, Wire};

const MIB: usize = 1 << 20;

fn chunked(length: usize) -> Reply {
    let head =
        format!("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n{length:x}\r\n");
    Reply::raw([head.as_bytes(), &vec![b'1'; length], b"\r\n0\r\n\r\n"].concat())
}

#[tokio::test]
async fn clients_that_stall_on_bodies_too_large_to_store_leave_the_buffers_to_others() {
    // With `error_if`, a body is buffered before its client gets any of it. Without, it is streamed.
    for settings in ["", "defaults.error_if.json = '/error'"] {
        let rig = Rig::fleet(0, "").await;
        let instance =
            Setup::new(&rig.origin.url()).toml("memory.size = '32MiB'").toml(settings).start().await;
        rig.origin.set("*", chunked(20 * MIB));
        rig.origin.set("/report", chunked(7 * MIB));
        let mut stalled = Vec::new();
        for id in 0..12 {
            stalled.push(instance.get(&format!("/export/{}", id % 10)).open().await.unwrap());
            instance.until_stat("/fills", 0).await;
        }

        let reports = instance.spawn_gets("/report", 4).bodies().await;

        assert_eq!((reports[3].len(), rig.origin.calls("/report")), (7 * MIB, 1));
        for export in stalled {
            assert_eq!(export.collect().await.unwrap().to_bytes().len(), 20 * MIB);
        }
    }
}

#[tokio::test]
async fn clients_that_stall_on_purged_entries_do_not_stop_large_bodies_being_stored() {
    let rig = Rig::fleet(0, "").await;
    let instance = Setup::new(&rig.origin.url()).start().await;
    rig.origin.set("/film", Reply::ok(vec![0; 8_000_000]));
    let mut stalled = Vec::new();

    for _ in 0..12 {
        instance.call("HEAD", "/film").await;
        let mut client = Wire::open(instance.address).await;
        client.send("GET /film HTTP/1.1\r\nhost: shop\r\n\r\n").await;
        let head = client.read_until("\r\n\r\n").await;
        assert!(head.contains("; hit"), "{head}");
        stalled.push(client);
        instance.purge(json!({ "url": "/film" })).await;
    }
}

#[tokio::test]
async fn half_an_emoji_is_still_json() {
    let rig = Rig::with(
        "[[route]]\npath = '/list'\ntags = ['category:{$.category}']\nerror_if.json = '/error'\n\
         [[route]]\npath = '/products'\ninvalidates.tags = ['category:{$.category}']",
    )
    .await;
    rig.origin.set("*", Reply::json(r#"{"name":"cut \ud83d","weight":NaN,"category":"tea"}"#));
    rig.get("/list").await;
    assert_eq!(rig.explain("/list").await["entry"]["tags"], json!(["category:tea"]));

    rig.call("POST", "/products").await;
    rig.origin.set("/list", Reply::json(r#"{"category":"tea","error":"near \ud83d"}"#));

    assert_eq!(rig.get("/list").await.detail(), "error-if");
}

#[tokio::test]
async fn a_filter_that_needs_too_large_a_tree_leaves_its_response_uncached() {
    let rig = Rig::with(
        "[[route]]\npath = '/each'\ntags = ['{$[?@.id > 0].id}']\n\
         [[route]]\npath = '/whole'\ntags = ['{$[?@.id == $[0].id].id}']",
    )
    .await;
    let list = format!("[{}]", vec![r#"{"id":1}"#; 50_000].join(","));
    rig.origin.set("*", Reply::json(&list));

    let (_, whole) = (rig.get("/each").await, rig.get("/whole").await);

    assert_eq!(rig.explain("/each").await["entry"]["tags"], json!(["1"]));
    assert_eq!((whole.detail(), whole.text().len()), ("buffers-full", list.len()));
}

#[tokio::test]
async fn past_a_thousand_routes_the_metrics_count_the_rest_together() {
    let mut routes = String::new();
    for id in 0..1003 {
        writeln!(routes, "[[route]]\npath = '/{id}'\nallow_methods = ['PUT']").unwrap();
    }
    let rig = Rig::with(&routes).await;
    let mut client = Wire::open(rig.address).await;
    for id in 0..1003 {
        client.send(format!("HEAD /{id} HTTP/1.1\r\nhost: shop\r\n\r\n")).await;
        client.read_until("\r\n\r\n").await;
    }

    let metrics = rig.admin_get("/metrics").await;

    let refused: Vec<_> =
        metrics.text().lines().filter(|line| line.contains(r#"outcome="refused""#)).collect();
    assert_eq!(refused.len(), 1001);
    assert_eq!(refused[1000], r#"herdless_requests_total{route="(other routes)",outcome="refused"} 3"#);
}

#[tokio::test]
async fn an_admin_call_with_too_many_values_is_refused_before_they_are_read() {
    let rig = Rig::start().await;

    // Numbers are not tags, so reading them would give a 400.
    let refusal = rig.purge(json!({ "tags": vec![0; 200_000] })).await;

    assert_eq!(refusal.status, 413);
}
