//! The purge requests of Varnish plugins, on the proxy's own listener.

use crate::harness::{Call, Rig};

const ALLOWED: &str = "server.purge_from = ['127.0.0.0/8']";
const URLS: [&str; 3] = ["/a.1", "/b", "/c/1"];

/// Each entry is tagged with its own path.
async fn site(settings: &str) -> Rig {
    let rig = Rig::with(settings).await;
    rig.origin.on("*", |seen| seen.version().header("xkey", seen.path()));
    assert_eq!(fetched(&rig, "None").await, URLS);
    rig
}

/// The URLs that the origin is asked for: as missing with `"None"`, or as stale with `"Void"`.
async fn fetched(rig: &Rig, ttl: &str) -> Vec<&'static str> {
    let mut urls = Vec::new();
    for url in URLS {
        urls.extend((rig.get(url).await.ttl() == ttl).then_some(url));
    }
    urls
}

fn request(rig: &Rig, line: &str, headers: &[(&str, &str)]) -> Call {
    let (method, target) = line.split_once(' ').unwrap();
    headers.iter().fold(rig.call(method, target), |call, (name, value)| call.header(name, value))
}

#[tokio::test]
async fn each_plugins_request_purges_what_it_names_and_never_reaches_the_origin() {
    let rig = site(ALLOWED).await;
    let (two, unused) = (&URLS[..2], ("x-url", ".*"));

    for (line, headers, purged) in [
        ("PURGE /b", &[("host", "example.com")][..], &["/b"][..]),
        ("PURGE /c/.*", &[], &[]),
        ("PURGE /c/.*", &[("x-purge-method", "regex")], &["/c/1"]),
        ("PURGE /c/1", &[("xkey", "/a.1 /b")], two),
        ("PURGE /", &[("surrogate-key", "/a.1, /b")], two),
        ("PURGEKEYS /", &[("xkey-purge", "/a.1 /b")], two),
        ("PURGETAGS /", &[("x-cache-tags", "/a.1,/b")], two),
        ("BAN /", &[unused, ("x-cache-tags", r"(^|,)(/a\.1|/b)(,|$)")], two),
        ("BAN /", &[("x-url", "^/c"), ("x-host", ".*"), ("x-content-type", ".*")], &["/c/1"]),
        ("BAN /", &[unused], &URLS),
        ("BAN /", &[("apiplatform-ban-regex", r"(\/a\.1|\/b)($|\,)")], two),
        ("BAN /", &[("cache-tags", "/a.1 /b")], two),
        ("BAN /", &[("cache-tags", "/a.1|/b")], two),
        ("PURGE /", &[("x-magento-tags-pattern", r"((^|,)/a\.1(,|$))|((^|,)/b(,|$))")], two),
        ("PURGE /", &[("x-magento-tags-pattern", ".*")], &URLS),
        ("PURGE /", &[("x-cache-tags-pattern", "/a.1|/b")], two),
        ("PURGE /", &[("clear-cache", "true")], &URLS),
        ("BAN /", &[("purge-cache-tags", "/a.1 /b")], two),
        ("BAN /", &[], &URLS),
        ("BAN /.*", &[], &URLS),
        ("BAN /c/.*", &[], &["/c/1"]),
    ] {
        let calls = rig.origin.calls("*");
        assert_eq!(request(&rig, line, headers).await.status, 200, "{line} {headers:?}");
        assert_eq!(rig.origin.calls("*"), calls);
        assert_eq!(fetched(&rig, "None").await, purged, "{line} {headers:?}");
    }
}

#[tokio::test]
async fn drupals_purge_module_tags_a_response_with_the_header_that_it_bans_by() {
    let rig = Rig::with(ALLOWED).await;
    super::tag_with(&rig, "/b", "purge-cache-tags", "node:1 node_list");
    let ban = request(&rig, "BAN /", &[("purge-cache-tags", "node:1")]);

    assert_eq!(super::purged_by(&rig, &URLS, ban).await, ["/b"]);
}

#[tokio::test]
async fn a_soft_purge_leaves_the_entry_stale() {
    let rig = site(ALLOWED).await;

    for (line, header) in
        [("PURGE /b", ("fastly-soft-purge", "1")), ("PURGEKEYS /", ("xkey-softpurge", "/b"))]
    {
        request(&rig, line, &[header]).await;
        assert_eq!(fetched(&rig, "Void").await, ["/b"], "{line}");
    }
}

#[tokio::test]
async fn a_pattern_that_cannot_be_honoured_is_refused_whole() {
    let rig = site(ALLOWED).await;
    let bomb = "(a|b)".repeat(5000);

    for header in [
        ("x-url", r"\.(png|jpg)$"),
        ("x-url", "^/b|^c"),
        ("x-cache-tags", "/b|/c.*"),
        ("x-cache-tags", &bomb),
    ] {
        let answer = request(&rig, "BAN /", &[header]).await;
        assert_eq!((answer.status, answer.detail()), (400, "bad-purge"), "{answer:?}");
    }
    assert_eq!(fetched(&rig, "None").await, [""; 0]);
}

#[tokio::test]
async fn only_a_listed_client_may_purge_and_only_a_trusted_proxy_may_say_who_that_is() {
    let (listed, trusting) = ("server.purge_from = '10.0.0.0/8'", "server.trusted_proxies = '127.0.0.1'");

    for (settings, client, status) in [
        (listed.to_owned(), "10.0.0.1", 403),
        (format!("{listed}\n{trusting}"), "10.0.0.1", 200),
        (format!("{ALLOWED}\n{trusting}"), "192.0.2.1", 403),
        (ALLOWED.to_owned(), "127.0.0.1", 403),
        (format!("{ALLOWED}\n{trusting}"), "unknown", 403),
        ("server.purge_from = []".to_owned(), "127.0.0.1", 403),
    ] {
        let rig = site(&settings).await;
        assert_eq!(
            request(&rig, "PURGE /b", &[("x-forwarded-for", client)]).await.status,
            status,
            "{settings}"
        );
        assert_eq!(fetched(&rig, "None").await.len(), usize::from(status == 200));
    }
}

#[tokio::test]
async fn any_sign_of_a_balancer_that_does_not_name_its_client_stops_a_purge() {
    let rig = site(ALLOWED).await;

    for name in ["via", "forwarded", "x-real-ip", "cf-connecting-ip"] {
        assert_eq!(request(&rig, "PURGE /b", &[(name, "192.0.2.1")]).await.status, 403, "{name}");
    }
}

#[tokio::test]
async fn the_guards_of_a_route_do_not_stop_its_purge() {
    let rig = site(&format!("{ALLOWED}\ndefaults.allow_methods = 'GET'")).await;

    assert_eq!(rig.call("PURGE", "/b").await.status, 200);
}

#[tokio::test]
async fn without_purge_from_the_request_goes_to_the_origin() {
    let rig = site("").await;

    request(&rig, "BAN /", &[("x-url", ".*")]).await;

    assert_eq!(rig.origin.last("/").method, "BAN");
    assert_eq!(fetched(&rig, "None").await, [""; 0]);
}
