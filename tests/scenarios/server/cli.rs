//! The command line: starting, checking a file, and talking to a running instance.

use std::net::SocketAddr;

use crate::harness::{Call, Origin, Process, Redis, Reply, Rig, check, free_port, herdless, run};

const UPSTREAM: &str = "[upstream]\nurl = \"http://127.0.0.1:3000\"\n";
const ANY_PORTS: [&str; 4] = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"];

/// The proxy's address, from a log in the default text format.
async fn listening(process: &Process) -> SocketAddr {
    let line = process.until_log("proxy=").await;
    line.split_once("proxy=").unwrap().1.split(' ').next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn serve_needs_no_file_and_takes_flags_or_variables() {
    let (origin, redis) = (Origin::start().await, Redis::start().await);
    let by_flags = Process::spawn(
        herdless().args(["serve", "--upstream", &origin.url(), "--redis", &redis.url()]).args(ANY_PORTS),
    );
    let by_variables = Process::spawn(herdless().arg("serve").envs([
        ("HERDLESS_UPSTREAM", origin.url().as_str()),
        ("HERDLESS_LISTEN", "127.0.0.1:0"),
        ("HERDLESS_ADMIN_LISTEN", "127.0.0.1:0"),
    ]));

    for (process, path) in [(by_flags, "/flags"), (by_variables, "/variables")] {
        let address = listening(&process).await;
        for _ in 0..2 {
            assert_eq!(Call::new(address, "GET", path).await.text(), "v1");
        }
    }
}

#[tokio::test]
async fn a_flag_overrides_the_file() {
    let (rig, other) = (Rig::start().await, Origin::start().await);
    other.set("/menu", "from the flag");

    let process =
        Process::spawn(herdless().args(["serve", "--upstream", &other.url(), "--config"]).arg(&rig.config));

    assert_eq!(Call::new(listening(&process).await, "GET", "/menu").await.text(), "from the flag");
}

#[tokio::test]
async fn serve_says_what_to_do_without_an_upstream_or_with_its_port_taken() {
    let origin = Origin::start().await;
    let taken = format!("127.0.0.1:{}", origin.port);

    let (started, said) = run(herdless().arg("serve").args(ANY_PORTS)).await;
    assert!(!started && said.contains("--upstream"), "{said}");

    let args = ["serve", "--upstream", &origin.url(), "--listen", &taken, "--admin-listen", "127.0.0.1:0"];
    let (started, said) = run(herdless().args(args)).await;
    assert!(!started && said.contains(&taken) && said.contains("--listen"), "{said}");
}

#[tokio::test]
async fn the_demo_caches_its_own_slow_api() {
    let demo = Process::spawn(herdless().arg("demo").args(ANY_PORTS));
    let address = listening(&demo).await;

    let (cold, hit) =
        (Call::new(address, "GET", "/shop/1").await, Call::new(address, "GET", "/shop/1").await);

    assert_eq!((cold.status, cold.ttl()), (200, "None"));
    assert!(hit.seconds_left() > 0);
    assert!(demo.until_log("curl").await.contains(&address.to_string()));
}

#[tokio::test]
async fn check_prints_the_table_of_routes() {
    let (passed, said) = check(&format!("{UPSTREAM}[[route]]\npath = \"/shop/{{id}}\"\nttl = \"12m\"")).await;

    assert!(passed, "{said}");
    assert!(said.lines().any(|line| line.contains("/shop/{id}") && line.contains("12m")), "{said}");
}

#[tokio::test]
async fn check_names_the_line_of_a_mistake_and_the_fix() {
    for (table, mistake, fix) in [
        ("[defaults]", "negativ_ttl = \"5s\"", "negative_ttl"),
        ("[defaults]", "mode = \"backgroud\"", "background"),
        ("[defaults]", "ttl = \"soon\"", "soon"),
        ("[defaults]", "jitter = 1.5", "jitter"),
        ("[defaults]", "set_cookie = \"store\"", "freshness"),
        ("[defaults]", "ttl = = 5", ""),
        ("[defaults]", "allow_methods = []", "every request"),
        ("[defaults]", "invalidates.prefixes = ['/search*']", "no *"),
        ("[admin]", "token = '$HERDLESS_ADMIN_TOKEN'", "braces"),
        ("[redis]", "url = 'redis://password@localhost'", "PASSWORD"),
        ("[[route]]", "path = \"shop\"", "/"),
        ("[admin]", "listen = \"0.0.0.0:8081\"", "token"),
        ("[admin]", "token = \"${HERDLESS_NOT_SET}\"", "HERDLESS_NOT_SET"),
    ] {
        let (passed, said) = check(&format!("{UPSTREAM}{table}\n{mistake}\n")).await;

        assert!(!passed && said.contains("shop.toml:4") && said.contains(fix), "{mistake}: {said}");
    }
}

#[tokio::test]
async fn check_refuses_routes_that_cannot_work() {
    for (setting, named) in [
        ("upstream = \"blog\"", "blog"),
        ("tags = [\"shop:{slug}\"]", "slug"),
        ("bloom = { param = \"slug\", source = \"/ids\" }", "slug"),
        ("session = \"required\"", "session"),
        ("rate_limit = { rate = \"often\" }", "often"),
        ("[[route]]\npath = \"/shop/{name}\"", "/shop/"),
    ] {
        let (passed, said) =
            check(&format!("{UPSTREAM}[[route]]\npath = \"/shop/{{id}}\"\n{setting}\n")).await;

        assert!(!passed && said.contains("shop.toml:") && said.contains(named), "{setting}: {said}");
    }
}

#[tokio::test]
async fn check_names_the_slips_in_a_session_that_would_share_too_much() {
    for (setting, passes, named) in [
        ("cookie = 'sid='", false, "only the cookie's name"),
        ("forward = { tenant = 'host' }", false, "part of HTTP"),
        ("forward = { tenant = 'x-who', role = 'x-who' }", false, "cannot share the header"),
        ("[defaults]\nkey.claims = ['tenant']\ncredentials = 'ignore'", true, "entries of anonymous clients"),
    ] {
        let (passed, said) = check(&format!("{UPSTREAM}[session]\nlookup.path = '/me'\n{setting}\n")).await;

        assert!(passed == passes && said.contains(named), "{setting}: {said}");
    }
}

#[tokio::test]
async fn purge_takes_urls_prefixes_tags_or_all() {
    let rig = Rig::with("route = [{ path = '/shop/{id}', tags = ['shop:{id}'] }]").await;
    rig.get("/shop/1").await;

    for (args, ttl) in [
        (&["purge", "/shop/1"][..], "None"),
        (&["purge", "--prefix", "/shop"], "None"),
        (&["purge", "--tag", "shop:1"], "None"),
        (&["purge", "/other", "--tag", "shop:2", "--tag", "shop:1"], "None"),
        (&["purge", "/other", "/shop/1"], "None"),
        (&["purge", "--all"], "None"),
        (&["purge", "--all", "--soft"], "Void"),
    ] {
        let (done, said) = rig.run(args).await;
        assert!(done, "{said}");
        assert_eq!(rig.get("/shop/1").await.ttl(), ttl, "{args:?}");
    }
    assert!(!rig.run(&["purge"]).await.0, "a purge of nothing in particular must not pass for one of all");
}

#[tokio::test]
async fn refresh_and_explain_reach_the_variant_that_h_names() {
    let rig = Rig::with("route = [{ path = '/shop/{id}' }]").await;
    rig.origin.on("/shop/1", |seen| seen.version().header("vary", "x-region"));
    rig.get("/shop/1").header("x-region", "north").await;

    let (refreshed, said) = rig.run(&["refresh", "/shop/1", "-H", "X-Region: north"]).await;
    assert!(refreshed, "{said}");
    let (_, said) = rig.run(&["explain", "/shop/1", "-H", "X-Region: north"]).await;

    assert!(
        said.contains("/shop/{id}") && said.split(|c: char| !c.is_alphabetic()).any(|w| w == "fresh"),
        "{said}"
    );
    let hit = rig.get("/shop/1").header("x-region", "north").await;
    assert_eq!((hit.text(), hit.detail()), ("v2", "memory"));
}

#[tokio::test]
async fn warm_fills_a_file_of_urls_and_lists_what_failed() {
    let rig = Rig::start().await;
    rig.origin.set("/broken", Reply::status(500));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "/menu\n/broken\n").unwrap();

    let (all_warmed, said) = rig.run(&["warm", file.path().to_str().unwrap()]).await;

    assert!(!all_warmed && said.contains("/broken"), "{said}");
    assert_eq!(rig.get("/menu").await.detail(), "memory");
}

#[test]
fn a_bad_flag_is_blamed_with_its_cause() {
    for (arguments, cause) in [
        (
            &["check", "--upstream", "http://127.0.0.1:1", "--token", "open sesame"][..],
            "--token or HERDLESS_ADMIN_TOKEN: ",
        ),
        (&["warm", "-", "--top", "0"], "leave out --top"),
    ] {
        let output = crate::harness::herdless().args(arguments).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(cause) && !said.contains("sesame"), "{said}");
    }
}

#[tokio::test]
async fn commands_say_when_the_token_or_the_instance_is_missing() {
    let rig = Rig::with("admin.token = 'sesame'").await;
    let nobody = format!("http://127.0.0.1:{}", free_port());

    assert!(rig.run(&["purge", "--all", "--token", "sesame"]).await.0);
    let (done, said) = rig.run(&["purge", "--all"]).await;
    assert!(!done && said.contains("--token"), "{said}");
    let (done, said) = run(herdless().args(["purge", "--all", "--admin", &nobody])).await;
    assert!(!done && said.contains("--admin"), "{said}");
}

#[tokio::test]
async fn it_prints_its_version_and_shell_completions() {
    assert!(run(herdless().args(["--version"])).await.1.contains(env!("CARGO_PKG_VERSION")));
    assert!(run(herdless().args(["completions", "bash"])).await.1.contains("--upstream"));
}

#[tokio::test]
async fn check_warns_of_settings_that_do_nothing_or_share_more_than_they_seem_to() {
    for (setting, warning) in [
        ("credential_headers = ['x-token']", "share entries"),
        ("key.ignore_headers = ['x-auth-token']", "who is asking"),
        ("ttl = '1m'\ncache = false", "cache = false"),
        ("invalidates.tags = ['a']\ncache = false\ncache_methods = ['POST']", "does not fire"),
        ("jitter = 0.1\nfreshness = 'origin'", "does nothing"),
    ] {
        let (passed, said) = check(&format!("{UPSTREAM}[[route]]\npath = '/a'\n{setting}\n")).await;

        assert!(passed && said.contains("shop.toml:5") && said.contains(warning), "{setting}: {said}");
    }
}

#[tokio::test]
async fn reload_says_what_is_wrong_with_the_file_and_a_metric_remembers_it() {
    let rig = Rig::start().await;
    assert_eq!(rig.run(&["reload"]).await, (true, "reloaded".to_owned()));
    rig.rewrite_config("defaults.tll = '1m'");

    let (done, said) = rig.run(&["reload"]).await;

    assert!(!done && said.contains("tll"), "{said}");
    assert!(rig.admin_get("/metrics").await.text().contains("herdless_reload_failed 1"));
}
