//! The route settings that let the proxy stand where nginx stood.

mod etag;
mod lifetimes;
mod query;
mod response_headers;
mod strip_prefix;

use crate::harness::{self, Rig};

/// Whether `herdless check` accepts a route for `/a/{*rest}` with these settings, and what it prints.
async fn check(settings: &str) -> (bool, String) {
    let text = format!("upstream.url = 'http://127.0.0.1:1'\n[[route]]\npath = '/a/{{*rest}}'\n{settings}");
    harness::check(&text).await
}

#[tokio::test]
async fn check_and_explain_show_each_setting() {
    for (setting, name, shown) in [
        ("strip_prefix = ' /a/ '", "strip_prefix", "/a"),
        ("response_headers = { Server = '', x-a = 'b' }", "response_headers", r#"server: "", x-a: "b""#),
        ("etag = true", "etag", "true"),
        ("max_stale = '1M'", "max_stale", "1m"),
        ("status_ttl = { 302 = '5s' }", "status_ttl", "302: 5s"),
        ("key.only_query = []", "key.only_query", "[]"),
        ("cache_methods = ['get', 'query']", "cache_methods", "GET, QUERY"),
    ] {
        let (passed, said) = check(setting).await;
        let rig = Rig::with(&format!("[defaults]\n{setting}")).await;

        assert!(passed && said.contains(&format!("{name} = {shown}")) && !said.contains("warning"), "{said}");
        assert_eq!(rig.explain("/a/1").await["settings"][name], shown);
    }
}

#[tokio::test]
async fn check_refuses_what_cannot_work() {
    for (setting, cause) in [
        ("strip_prefix = '/b'", "does not start with"),
        ("strip_prefix = 'a'", "plain path"),
        ("strip_prefix = '/a/{id}'", "plain path"),
        ("response_headers.content-length = '1'", "connection"),
        ("response_headers.content-encoding = ''", "needs this header"),
        ("response_headers.etag = 'x'", "etag = true"),
        ("response_headers.vary = ''", "next cache"),
        ("response_headers = { x-a = '1', X-A = '2' }", "twice"),
        ("response_headers.x-a = \"1\\r\\nx-b: 2\"", "line breaks"),
        ("status_ttl.5xx = '1s'", "one status"),
        ("status_ttl.429 = '1s'", "cannot be stored"),
        ("status_ttl.403 = '1s'\ncredentials = 'ignore'", "everyone"),
        ("status_ttl.403 = '1s'\nerror_if.status = [403]", "failed fetch"),
        ("key = { only_query = ['a'], ignore_query = ['b'] }", "either"),
        ("cache_methods = ['QUERY']\ngraphql = true", "only GET and POST"),
    ] {
        let (passed, said) = check(setting).await;

        assert!(!passed && said.contains(cause), "{setting}: {said}");
    }
}

#[tokio::test]
async fn check_warns_of_what_does_nothing_or_shares_more_than_it_seems_to() {
    for (setting, warning) in [
        ("max_stale = '1m'\nmode = 'wait'", "does nothing"),
        ("status_ttl.302 = '1s'\nfreshness = 'origin'", "does nothing"),
        ("etag = true\ncache = false", "does nothing"),
        ("response_headers.cache-control = 'no-store'\ncache = false", "only on stored responses"),
        ("response_headers.cache-control = 'max-age=1'\nkey.cookies = ['lang']", "key.cookies"),
        ("response_headers = { expires = '0', vary = 'Origin' }\nkey.cookies = ['sid']", "key.cookies"),
        ("response_headers.cache-control = 'max-age=1'\nkey.headers = ['x-theme']", "key.headers"),
        ("response_headers.cache-control = 'max-age=1'\ncache = false", "only on stored responses"),
        ("response_headers.cache-control = 'private'", "logged-in"),
    ] {
        let (passed, said) = check(setting).await;

        assert!(
            passed && said.split_once("warning").is_some_and(|(_, said)| said.contains(warning)),
            "{said}"
        );
    }
}

#[tokio::test]
async fn only_the_settings_that_change_what_a_key_means_change_it() {
    let mut rig = Rig::start().await;
    for (setting, keeps_key) in [
        ("etag = true\nmax_stale = 1\nstatus_ttl.302 = 1\nresponse_headers.server = ''", true),
        ("cache_methods = ['GET', 'QUERY']\nstrip_prefix = ''", true),
        ("strip_prefix = '/a'", false),
        ("key.only_query = []", false),
    ] {
        rig.add(&format!("[defaults]\n{setting}")).await;

        let key = rig.instances.last().unwrap().redis_key("/a/1").await;

        assert_eq!(key == rig.redis_key("/a/1").await, keeps_key, "{setting}");
    }
}
