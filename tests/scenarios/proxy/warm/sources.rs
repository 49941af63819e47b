//! What `herdless warm` reads: standard input, sitemaps in files or at the origin, and access logs.

use std::io::Write;
use std::process::Stdio;

use crate::harness::{Reply, Rig, gzip, herdless};

/// Runs `herdless warm`: whether it succeeded, and all that it printed.
async fn warm(rig: &Rig, args: &[&str], input: impl Into<Vec<u8>>) -> (bool, String) {
    let (mut command, input) = (herdless(), input.into());
    command.arg("warm").args(args).args(["--admin", &rig.admin_address.to_string()]);
    let output = tokio::task::spawn_blocking(move || {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        child.stdin.take().unwrap().write_all(&input)?;
        child.wait_with_output()
    });
    let output = output.await.unwrap().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn document(root: &str, item: &str, urls: &[&str]) -> String {
    let items: Vec<_> = urls.iter().map(|url| format!("<{item}><loc>{url}</loc></{item}>")).collect();
    let namespace = "http://www.sitemaps.org/schemas/sitemap/0.9";
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<{root} xmlns=\"{namespace}\">{}</{root}>",
        items.concat()
    )
}

fn sitemap(urls: &[&str]) -> String {
    document("urlset", "url", urls)
}

fn index(urls: &[&str]) -> String {
    document("sitemapindex", "sitemap", urls)
}

async fn assert_warm(rig: &Rig, targets: &[&str]) {
    for target in targets {
        assert_eq!(rig.get(target).await.detail(), "memory", "{target}");
    }
}

#[tokio::test]
async fn a_list_comes_from_standard_input() {
    let rig = Rig::start().await;

    assert_eq!(
        warm(&rig, &["-"], "/a\r\n/b\r\n").await,
        (true, "2 warmed, 0 already fresh, 0 failed\n".into())
    );
    assert_warm(&rig, &["/a", "/b"]).await;
}

#[tokio::test]
async fn a_gzipped_sitemap_file_warms_its_pages_whatever_host_it_names() {
    let rig = Rig::start().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let pages = ["https://shop.test/a?x=1&amp;y=2", "https://shop.test/caf\u{e9}"];
    std::fs::write(&file, gzip(sitemap(&pages))).unwrap();

    assert!(warm(&rig, &[file.path().to_str().unwrap()], "").await.0);
    assert_warm(&rig, &["/a?x=1&y=2", "/caf%C3%A9"]).await;
}

#[tokio::test]
async fn an_index_at_the_origin_is_followed_through_a_redirect_and_past_the_cache() {
    let rig = Rig::start().await;
    rig.origin.set("/shops.xml.gz", Reply::ok(sitemap(&["/closed"])));
    rig.get("/shops.xml.gz").await;
    rig.origin.set("/sitemap.xml", Reply::status(301).header("location", "https://shop.test/index.xml"));
    let parts = ["https://shop.test/shops.xml.gz", "/menus.xml?p=1", "/menus.xml?p=2", "/plain.txt"];
    rig.origin.set("/index.xml", Reply::ok(index(&parts)));
    rig.origin.set("/shops.xml.gz", Reply::ok(gzip(sitemap(&["https://shop.test/shop"]))));
    rig.origin.on("/menus.xml", |seen| Reply::ok(sitemap(&[&seen.target.replace(".xml", "")])));
    rig.origin.set("/plain.txt", "https://shop.test/about\n");

    let (done, said) = warm(&rig, &["/sitemap.xml"], "").await;

    assert!(done && said.starts_with("4 warmed"), "{said}");
    assert_warm(&rig, &["/shop", "/menus?p=1", "/menus?p=2", "/about"]).await;
}

#[tokio::test]
async fn broken_circular_and_endless_sitemaps_are_listed_and_stop_no_other() {
    let rig = Rig::start().await;
    rig.origin.set("/gone.xml", Reply::status(404));
    rig.origin.set("/page.xml", "<html><body>Welcome</body></html>");
    rig.origin.set("/circle.xml", Reply::ok(index(&["/circle.xml"])));
    rig.origin.on("/endless.xml", |seen| Reply::ok(index(&[&format!("/endless.xml?n={}", seen.call)])));
    rig.origin.set("/good.xml", Reply::ok(sitemap(&["/a"])));
    let parts = ["/gone.xml", "/page.xml", "/circle.xml", "/endless.xml", "/good.xml"];

    let (done, said) = warm(&rig, &["-"], index(&parts)).await;

    assert!(!done && said.starts_with("1 warmed, 0 already fresh, 3 failed"), "{said}");
    for cause in ["/gone.xml: the origin answered 404", "no sitemap", "behind over 5 indexes"] {
        assert!(said.contains(cause), "{said}");
    }
    assert_eq!((rig.origin.calls("/circle.xml"), rig.origin.calls("/endless.xml")), (1, 5));
}

#[tokio::test]
async fn a_sitemaps_redirect_is_relative_to_its_url_and_a_loop_is_listed() {
    let rig = Rig::with("upstream.preserve_host = true").await;
    for (path, location) in
        [("/old.xml", "/maps/moved.xml"), ("/maps/moved.xml", "new.xml"), ("/loop.xml", "/loop.xml")]
    {
        rig.origin.set(path, Reply::status(301).header("location", location));
    }
    rig.origin.set("/maps/new.xml", Reply::ok(sitemap(&["https://shop.test/a"])));

    let (_, said) =
        warm(&rig, &["-"], index(&["https://shop.test/old.xml", "https://shop.test/loop.xml"])).await;

    assert!(
        said.starts_with("1 warmed, 0 already fresh, 1 failed") && said.contains("redirected over 5"),
        "{said}"
    );
    assert_eq!(rig.origin.last("/maps/new.xml").header("host"), Some("shop.test"));
}

#[tokio::test]
async fn a_name_that_is_neither_a_file_nor_at_the_origin_says_both() {
    let rig = Rig::start().await;
    rig.origin.set("*", Reply::status(404));

    let (done, said) = warm(&rig, &["/no/urls.txt"], "").await;
    assert!(!done && said.contains("no such file") && said.contains("404"), "{said}");
    let (done, said) = warm(&rig, &["no-urls.txt"], "").await;
    assert!(!done && said.contains("cannot read no-urls.txt"), "{said}");
    assert_eq!(rig.origin.calls("*"), 1);
}

#[tokio::test]
async fn top_takes_the_most_requested_of_a_log_and_nothing_else() {
    let rig = Rig::start().await;
    let line = |request: &str, status: u16| {
        format!(
            "127.0.0.1 - - [02/Mar/2026:10:00:00 +0000] \"{request} HTTP/1.1\" {status} 4 \"-\" \"curl/8\"\n"
        )
    };
    let log = [
        "2026/03/02 10:00:00 [notice] 1#1: start worker processes\n".into(),
        line("GET /rare", 200),
        line("GET /often?p=1", 200).repeat(3),
        line("GET /known", 304).repeat(2),
        line("GET /gone", 404).repeat(9),
        line("POST /orders", 200).repeat(9),
    ];

    let (done, said) = warm(&rig, &["-", "--top", "2"], gzip(log.concat())).await;

    assert!(done && said.contains("combined format: 1"), "{said}");
    assert_eq!(rig.origin.calls("*"), 2);
    assert_warm(&rig, &["/often?p=1", "/known"]).await;
    let (done, said) = warm(&rig, &["-", "--top", "2"], "/a\n").await;
    assert!(!done && said.contains("--top"), "{said}");
}

#[tokio::test]
async fn urls_that_are_not_cached_are_counted_in_a_log_and_are_failures_in_a_list() {
    let rig = Rig::with("[[route]]\npath = '/cart'\ncache = false").await;
    rig.origin.set("/me", Reply::ok("ann").header("cache-control", "private"));
    let line = |path| format!("127.0.0.1 - - [02/Mar/2026:10:00:00 +0000] \"GET {path} HTTP/1.1\" 200 4\n");

    let (done, said) = warm(&rig, &["-"], ["/menu", "/cart", "/me"].map(line).concat()).await;

    assert!(done && said.contains("1 warmed") && said.contains("not cached: 2"), "{said}");
    assert!(!warm(&rig, &["-"], "/menu\n/cart\n").await.0);
}
