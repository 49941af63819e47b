//! Which route a request takes, and which requests share an entry.

use crate::harness::{Origin, Rig, Setup};

#[tokio::test]
async fn the_query_is_part_of_the_key_exactly_as_sent() {
    let rig = Rig::start().await;
    let targets = ["/s", "/s?a=1&b=2", "/s?b=2&a=1", "/s?a=1%26b=2", "/s?a=1&b=2&b=2"];

    for _ in 0..2 {
        for (n, target) in (1..).zip(targets) {
            assert_eq!(rig.get(target).await.text(), format!("v{n}"), "{target}");
        }
    }
}

#[tokio::test]
async fn ignored_parameters_leave_the_key_but_still_reach_the_origin() {
    let rig = Rig::with("route = [{ path = '/s', key = { ignore_query = ['utm_*', 'ref'] } }]").await;

    rig.get("/s?q=soup&utm_source=mail").await;

    assert_eq!(rig.origin.last("/s").target, "/s?q=soup&utm_source=mail");
    assert_eq!(rig.get("/s?ref=home&q=soup").await.text(), "v1");
    assert_eq!(rig.get("/s?q=soup&refill=1").await.text(), "v2");
}

#[tokio::test]
async fn sort_query_ignores_the_order_of_names_but_not_of_one_names_values() {
    let rig = Rig::with("route = [{ path = '/s', key = { sort_query = true } }]").await;
    rig.get("/s?by=price&by=name&q=soup").await;

    assert_eq!(rig.get("/s?q=soup&by=price&by=name").await.text(), "v1");
    assert_eq!(rig.get("/s?by=name&by=price&q=soup").await.text(), "v2");
}

#[tokio::test]
async fn keyed_headers_cannot_run_into_each_other() {
    let rig = Rig::with("route = [{ path = '/menu', key = { headers = ['x-a', 'X-B'] } }]").await;
    let ask = |a, b| rig.get("/menu").header("x-a", a).header("x-b", b);

    assert_eq!(ask("1", "23").await.text(), "v1");
    assert_eq!(ask("12", "3").await.text(), "v2");
    assert_eq!(ask("1", "23").header("x-b", "4").await.text(), "v3");
    assert_eq!(ask("1", "23").header("referer", "5").await.text(), "v1");
}

#[tokio::test]
async fn the_host_is_keyed_only_with_preserve_host() {
    let mut rig = Rig::start().await;
    rig.add("upstream.preserve_host = true").await;

    for host in ["a.test", "b.test", "a.test"] {
        rig[0].get("/shared").header("host", host).await;
        rig[1].get("/apart").header("host", host).await;
    }

    assert_eq!((rig.origin.calls("/shared"), rig.origin.calls("/apart")), (1, 2));
}

#[tokio::test]
async fn fleets_with_another_origin_or_prefix_share_a_redis_but_no_entries() {
    let mut rig = Rig::start().await;
    let other = Origin::start().await;
    other.set("/menu", "from the other origin");
    rig.add(&format!("upstream.url = '{}'", other.url())).await;
    rig.add("redis.prefix = 'staging'").await;

    assert_eq!(rig[0].get("/menu").await.text(), "v1");
    assert_eq!(rig[1].get("/menu").await.text(), "from the other origin");
    assert_eq!(rig[2].get("/menu").await.text(), "v2");
    assert!(!rig.redis.keys("staging:{*").await.is_empty());
}

#[tokio::test]
async fn an_entry_lives_by_the_shorter_of_its_stored_and_its_routes_ttl() {
    let mut rig = Rig::with("defaults.ttl = '1h'").await;
    rig.add("defaults.ttl = '1m'").await;

    rig[0].get("/long").await;
    rig[1].get("/short").await;

    assert!(rig[1].get("/long").await.seconds_left() <= 60);
    assert!(rig[0].get("/short").await.seconds_left() <= 60);
}

#[tokio::test]
async fn the_most_specific_route_wins_whatever_the_order() {
    let rig = Rig::with(
        "route = [{ path = '/shop/{*rest}' }, { path = '/shop/{id}' }, { path = '/shop/stock' },
                  { path = '/shop/{id}/menu' }]",
    )
    .await;

    for (target, route) in [
        ("/shop", "/shop/{*rest}"),
        ("/shop/7", "/shop/{id}"),
        ("/shop/stock?page=2", "/shop/stock"),
        ("/shop/stock/menu", "/shop/{id}/menu"),
        ("/shop/7/menu/today", "/shop/{*rest}"),
        ("/shopping", "(default)"),
    ] {
        assert_eq!(rig.explain(target).await["route"], route, "{target}");
    }
}

#[tokio::test]
async fn a_route_inherits_the_defaults_it_does_not_set() {
    let rig = Rig::with(
        "defaults = { ttl = '5m', credentials = 'ignore' }
         route = [{ path = '/inherits', mode = 'WAIT' }, { path = '/own', ttl = 100 }]",
    )
    .await;

    for (path, ttl) in [("/inherits", 270..=300), ("/own", 70..=100)] {
        rig.get(path).await;
        assert!(ttl.contains(&rig.get(path).header("authorization", "ann").await.seconds_left()), "{path}");
    }
}

#[tokio::test]
async fn a_route_with_a_host_beats_any_without_and_can_name_its_upstream() {
    let blog = Origin::start().await;
    blog.set("*", "from the blog");
    let rig = Rig::with(&format!(
        "upstreams.blog.url = '{}'
         route = [{{ path = '/about' }}, {{ host = 'blog.test', path = '/{{*rest}}', upstream = 'blog' }}]",
        blog.url()
    ))
    .await;

    assert_eq!(rig.get("/about").header("host", "shop.test").await.text(), "v1");
    for host in ["blog.test", "BLOG.test:8080"] {
        assert_eq!(rig.get("/about").header("host", host).await.text(), "from the blog", "{host}");
    }
}

#[tokio::test]
async fn another_spelling_does_not_escape_a_route_and_reaches_the_origin_as_sent() {
    let rig = Rig::with("route = [{ path = '/live/score', cache = false }]").await;

    for path in ["/live/score", "//live///score", "/%6cive/sc%6Fre", "/live%2Fscore"] {
        assert_eq!(rig.get(path).await.detail(), "cache-off", "{path}");
        assert_eq!(rig.origin.calls(path), 1, "{path}");
    }
}

#[tokio::test]
async fn two_spellings_of_a_path_are_two_entries() {
    let rig = Rig::start().await;

    rig.get("/a/b").await;
    rig.get("/a%2Fb").await;

    assert_eq!(rig.origin.calls("*"), 2);
}

#[tokio::test]
async fn dot_segments_are_refused() {
    let rig = Rig::start().await;

    for path in ["/a/../b", "/a/./b", "/a/..", "/a/%2e%2E/b", "/a/..%2fb"] {
        let answer = rig.get(path).await;
        assert_eq!((answer.status, answer.ttl(), answer.detail()), (400, "None", "bad-request"), "{path}");
    }

    assert_eq!(rig.origin.calls("*"), 0);
    assert_eq!(rig.get("/.well-known/a..b?up=../").await.status, 200);
}

#[tokio::test]
async fn allow_methods_refuses_the_rest_and_says_what_is_allowed() {
    let rig = Rig::with("defaults.allow_methods = ['GET']").await;

    let refused = rig.call("DELETE", "/shop/1").await;

    assert_eq!((refused.status, refused.detail()), (405, "method-not-allowed"));
    assert!(refused.listed("allow").contains(&"get".to_owned()));
    assert_eq!(rig.get("/shop/1").await.text(), "v1");
}

#[tokio::test]
async fn an_upstreams_base_path_goes_before_the_clients() {
    let origin = Origin::start().await;
    let proxy = Setup::new(&format!("{}/api/v2/", origin.url())).start().await;

    proxy.get("/menu?day=1").await;

    assert_eq!(origin.last("/api/v2/menu").target, "/api/v2/menu?day=1");
}
