//! `strip_prefix`: the origin sees its own paths, and everything else the client's.

use serde_json::json;

use crate::harness::{Origin, Reply, Rig, Wire, until};

const USERS: &str = "route = [{ path = '/users/{*rest}', strip_prefix = '/users' }]";

#[tokio::test]
async fn the_origin_sees_the_rest_of_the_path_as_the_client_wrote_it() {
    let rig = Rig::with(USERS).await;
    rig.origin.on("*", |seen| Reply::ok(&seen.target));

    for (sent, seen) in [
        ("/users/7?a=%20&b", "/7?a=%20&b"),
        ("/users", "/"),
        ("/users?a=1", "/?a=1"),
        ("/users/users/a%2Fb;c//d", "/users/a%2Fb;c//d"),
        ("//%75sers%2f7", "/7"),
        ("/users//host/7", "/host/7"),
        ("/users/%5Chost/7", "/host/7"),
        ("/users7", "/users7"),
    ] {
        assert_eq!(rig.get(sent).await.text(), seen, "{sent}");
        assert_eq!(rig.call("PUT", sent).await.text(), seen, "{sent}");
    }
}

#[tokio::test]
async fn in_defaults_it_applies_to_the_paths_that_have_it() {
    let rig = Rig::with(
        "defaults.strip_prefix = '/api'
         route = [{ path = '/api/shop/{id}' }, { path = '/api/raw', strip_prefix = '' }, { path = '/about' }]",
    )
    .await;
    rig.origin.on("*", |seen| Reply::ok(&seen.target).header("content-location", "/x"));

    for (sent, seen, location) in [
        ("/api/shop/1", "/shop/1", "/api/x"),
        ("/api/other", "/other", "/api/x"),
        ("/api/raw", "/api/raw", "/x"),
        ("/about", "/about", "/x"),
        ("/apiary", "/apiary", "/x"),
    ] {
        let answer = rig.get(sent).await;
        assert_eq!((answer.text(), answer.header("content-location")), (seen, Some(location)));
    }
}

#[tokio::test]
async fn locations_lead_clients_to_the_same_resource() {
    let rig = Rig::with(USERS).await;
    let at_origin = format!("{}/8?a=1#b", rig.origin.url());

    for (path, given, seen) in [
        ("/users/a/b", "/8", "/users/8"),
        ("/users/a/b", "/users/8", "/users/users/8"),
        ("/users/a/b", &at_origin, "/users/8?a=1#b"),
        ("/users/a/b", "c?d", "c?d"),
        ("/users/a/b", "../../8", "/users/8"),
        ("/users", "8", "/users/8"),
        ("/users/a/b", "https://login.test/8", "https://login.test/8"),
        ("/users/a/b", "//login.test/8", "//login.test/8"),
    ] {
        rig.origin.set("*", Reply::status(301).header("location", given));
        rig.purge(json!({ "all": true })).await;
        for _ in ["miss", "hit"] {
            assert_eq!(rig.get(path).await.header("location"), Some(seen), "{given}");
        }
    }
}

#[tokio::test]
async fn a_location_on_the_clients_host_gets_the_prefix_unless_the_origin_has_put_it_there() {
    let upstream = "upstream = { preserve_host = true, headers = { x-forwarded-prefix = '/users' } }";
    let rig = Rig::with(&format!("{USERS}\n{upstream}")).await;

    for (given, seen) in [
        ("https://api.test/8", "https://api.test/users/8"),
        ("//api.test/8", "//api.test/users/8"),
        ("https://api.test/users/8", "https://api.test/users/8"),
        ("/users/8", "/users/8"),
    ] {
        rig.origin.set("/7", Reply::status(302).header("location", given));
        assert_eq!(rig.get("/users/7").header("host", "api.test").await.header("location"), Some(seen));
    }
}

#[tokio::test]
async fn each_replica_gets_the_rest_behind_its_own_base_path() {
    let (mut rig, other) = (Rig::fleet(0, "").await, Origin::start().await);
    let urls = [format!("{}/v1", rig.origin.url()), format!("{}/v2", other.url())];
    rig.add(&format!("{USERS}\nupstream.url = {urls:?}")).await;
    rig.origin.set("/v1/7", Reply::status(302).header("location", &format!("{}/8", urls[0])));
    other.set("/v2/7", Reply::status(302).header("location", "/v2/8"));

    until("both replicas have answered", async || {
        assert_eq!(rig.get("/users/7").await.header("location"), Some("/users/8"));
        rig.origin.calls("/v1/7") > 0 && other.calls("/v2/7") > 0
    })
    .await;
}

#[tokio::test]
async fn warming_purges_and_writes_go_by_the_clients_path() {
    let rig = Rig::with(USERS).await;
    rig.origin.set("/", Reply::status(201).header("location", "/7"));
    rig.admin_post("/warm", json!({ "urls": ["/users/7"] })).await;

    rig.purge(json!({ "url": "/7" })).await;
    assert_eq!((rig.get("/users/7").await.detail(), rig.origin.calls("/7")), ("memory", 1));
    rig.purge(json!({ "url": "/users/7" })).await;
    assert_eq!(rig.get("/users/7").await.text(), "v2");
    rig.call("POST", "/users").await;
    assert_eq!(rig.get("/users/7").await.text(), "v3");
}

#[tokio::test]
async fn the_prefix_with_and_without_its_slash_is_one_resource() {
    let rig = Rig::with(USERS).await;

    for (read, written) in [("/users", "/users/"), ("/users/", "/users")] {
        rig.get(read).await;
        rig.call("POST", written).await;
        assert_eq!(rig.get(read).await.detail(), "origin");
        rig.purge(json!({ "prefix": "/users/" })).await;
        assert_eq!(rig.get(read).await.detail(), "origin");
    }
}

#[tokio::test]
async fn a_websocket_is_stripped_and_a_bloom_source_is_not() {
    let mut rig = Rig::fleet(0, "").await;
    rig.origin.set("/users/ids", "chat");
    rig.origin.set(
        "/chat",
        Reply::raw(
            "HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\nhello",
        ),
    );
    rig.add("route = [{ path = '/users/{id}', strip_prefix = '/users', bloom = { param = 'id', source = '/users/ids' } }]").await;
    rig.origin.until_calls("/users/ids", 1).await;

    let mut client = Wire::open(rig.address).await;
    client
        .send("GET /users/chat HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n")
        .await;

    assert!(client.read_until("hello").await.starts_with("HTTP/1.1 101"));
}
