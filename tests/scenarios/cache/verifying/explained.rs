//! `herdless wrong`: what differed in a wrong hit, and which write is likeliest to be why.

use serde_json::{Value, json};

use crate::harness::{Reply, Rig, until_some};

#[tokio::test]
async fn a_wrong_hit_names_its_fields_and_the_write_that_another_instance_passed_on() {
    let rig = Rig::fleet(2, "[defaults]\nverify = 1\n[[route]]\npath = '/offers/{id}'").await;
    let menu = |price: u32| Reply::json(&json!({ "dish": "soup", "offer": { "price": price } }).to_string());
    rig.origin.set("*", Reply::json("{}"));
    rig.origin.set("/menu", menu(1111));
    rig[0].get("/menu?token=hunter2").await;
    assert!(rig[0].run(&["wrong"]).await.1.contains("No wrong hit"));

    rig[1].call("PUT", "/offers/3").json(&json!({ "price": 2222, "note": "hunter2" })).await;
    rig[0].call("PUT", "/offers/4").json(&json!({ "title": "Tea" })).await;
    rig.origin.set("/menu", menu(2222));
    rig[0].get("/menu?token=hunter2").await;

    let found = until_some("both writes are listed", async || {
        let found = rig[0].admin_get("/wrong").await.json()["differences"][0].clone();
        Some(found).filter(|found| found["writes"][1] != Value::Null)
    })
    .await;
    assert_eq!((&found["path"], &found["fields"]), (&json!("/menu"), &json!(["/offer/price"])));
    assert_eq!(found["writes"][0], json!({ "method": "PUT", "route": "/offers/{id}", "path": "/offers/3" }));
    let printed = rig[0].run(&["wrong"]).await.1;
    assert!(printed.contains("suspect  PUT /offers/3 (/offers/{id})"), "{printed}");
    assert!(!format!("{found}{printed}").contains("hunter2"));
}

#[tokio::test]
async fn a_hit_that_the_origin_would_refuse_is_counted_apart_and_its_entry_is_removed() {
    let rig = Rig::with("[defaults]\nverify = 1\ncredentials = 'ignore'").await;
    rig.origin.on("/rows", |seen| match seen.header("authorization") {
        Some("ann") => Reply::ok("rows"),
        _ => Reply::status(403),
    });
    rig.get("/rows").header("authorization", "ann").await;

    assert_eq!(rig.get("/rows").header("authorization", "bob").await.text(), "rows");

    rig.until_stat("/routes/0/verified/denied", 1).await;
    assert_eq!(rig.get("/rows").header("authorization", "bob").await.status, 403);
    assert!(rig.admin_get("/metrics").await.text().contains(r#"result="denied"} 1"#));
    assert!(rig.run(&["wrong"]).await.1.contains("may be a leak"));
}
