//! What can shape an answer without being part of its URL, and so must not reach another client.

use crate::harness::{Reply, Rig};

const DATED: (&str, &str) = ("last-modified", "Mon, 01 Jan 2024 00:00:00 GMT");

#[tokio::test]
async fn a_page_made_for_a_cookie_is_not_revalidated_for_another_user() {
    let rig = Rig::with("defaults.freshness = 'origin'").await;
    for (n, directives) in ["", "no-cache", "max-age=0", "must-revalidate"].into_iter().enumerate() {
        let path = format!("/{n}");
        rig.origin.on(&path, move |seen| match seen.header("if-modified-since") {
            Some(_) => Reply::status(304),
            None => Reply::ok(seen.header("cookie").unwrap())
                .header(DATED.0, DATED.1)
                .header("cache-control", directives),
        });

        for user in ["user=1", "user=2"] {
            assert_eq!(rig.get(&path).header("cookie", user).await.text(), user, "{directives}");
        }
    }
}

#[tokio::test]
async fn only_analytics_cookies_are_ignored_by_default() {
    let rig = Rig::start().await;

    rig.get("/a").header("cookie", "_ga=1; _ga_X1=2; _gat_UA=3; _hjSession_7=4").await;
    assert_eq!(rig.origin.last("/a").header("cookie"), None);

    for login in ["_gallery_session=7", "_gateway=7", "_hjem_session=7"] {
        assert_eq!(rig.get("/a").header("cookie", login).await.detail(), "credentials");
        assert_eq!(rig.origin.last("/a").header("cookie"), Some(login));
    }
}
